//! Where `pepsi restore` puts files, and who may read them there.

use std::os::unix::fs::PermissionsExt;

use super::*;

#[test]
fn a_file_from_elsewhere_goes_back_only_with_its_own_configuration() -> TestResult {
    let elsewhere = tempfile::tempdir()?;
    let (folder, table) =
        (elsewhere.path().join("closed"), elsewhere.path().join("closed/aliases"));
    fs::create_dir(&folder)?;
    fs::write(&table, "root: ada\n")?;
    fs::set_permissions(&folder, PermissionsExt::from_mode(0o750))?;
    let aliases = format!("[stage-out]\nPROGRAM = aliases\nFILE = {}", table.display());
    let end = "NEXT_STAGE = end\n[stage-end]\nPROGRAM = discard";
    let old = holding(Engine::Sqlite).config(aliases).config(end).build()?;
    old.make_database()?;
    let file = back_up(&old)?;
    fs::remove_dir_all(&folder)?;

    let trial = holding(Engine::Postgres).build()?;
    trial.run(&["restore", &file])?;
    assert!(!folder.exists());
    assert!(trial.path("restored").join(table.strip_prefix("/")?).exists());
    assert_eq!(fs::metadata(trial.path("data"))?.mode() & 0o777, 0o711);

    fs::remove_dir_all(old.path("data"))?;
    old.run(&["restore", &file])?;
    assert_eq!(fs::read_to_string(&table)?, "root: ada\n");
    assert_eq!(fs::metadata(&folder)?.mode() & 0o777, 0o750);
    Ok(())
}
