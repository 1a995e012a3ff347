//! A configuration reads the same however it is saved or written out again, each of its mistakes
//! has a line, and no value from outside the file names a file or a stage.

use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use ipnet::IpNet;
use pepsi_config::{ConfigFile, PerAddress, PerLanguage, Problems, Size, StageName, options, text};
use pepsi_mail::{Address, Domain, Status};

use crate::Target;

pub const TARGET: Target = Target {
    name: "config",
    check,
    seeds: &[
        b"# a\n[ Stage-A ]\n; b\nRETRY = 1s, 5m 4 \nretry.de = x\n[pepsi]\nTEXT = \"a\" == \"b\"",
        b"[pepsi]\nRETRY = 0,30ms 2w\nSIZE = 50MiB\nNETWORKS = [::1]/128 192.0.2.1\nTEXT.pt-BR = \" a\"",
        b"[pepsi]\nFILE = a/b\nSTAGE = Init\nIP = [::1]\nLISTEN = 192.0.2.1:25\nFLAG = yes\nPORT = 25",
        b"\xEF\xBB\xBF[pepsi]\r\nTO = a@x.test\r\nDOMAIN = x.test\r\nSTATUS = 5.7.1\r\n",
    ],
    words: "[¦]¦=¦#¦\"¦,¦\r¦\u{FEFF}¦\u{85}¦ß¦GiB¦kB¦36501d¦.de¦\nFILE = /a¦\n[pepsi]¦\n[stage-b]",
};

options! {
    struct Whole {
        own: PerAddress<Own>,
    }
}

options! {
    #[allow(dead_code, reason = "most are there only to be parsed")]
    struct Own {
        retry: Vec<Duration> = "1m",
        size: Option<Size>,
        networks: Vec<IpNet>,
        text: PerLanguage<String>,
        file: Option<PathBuf>,
        stage: Option<StageName>,
        ip: Option<IpAddr>,
        listen: Option<SocketAddr>,
        flag: bool = "no",
        port: u16 = "25",
        to: Option<Address>,
        domain: Option<Domain>,
        status: Option<Status>,
    }
}

fn check(input: &[u8]) -> bool {
    let text = text::decode(input);
    let on_windows = format!("\u{FEFF}{}", text.replace('\n', "\r\n"));
    let utf16 = Vec::from_iter(on_windows.encode_utf16().flat_map(u16::to_le_bytes));
    assert_eq!(text::decode(&utf16), text);

    let check_problems = |problems: Problems| {
        let lines = 1..=text.lines().count();
        assert!(!problems.is_empty());
        assert!(problems.iter().all(|it| it.line.is_some_and(|line| lines.contains(&line))));
    };
    let Ok(file) = parse(&text).map_err(check_problems) else { return false };
    let shown = show(&file);
    assert_eq!(show(&parse(&shown).unwrap()), shown);
    _ = file.check_sections(&["pepsi", "stage-NAME"]).map_err(check_problems);

    let section = file.section("pepsi");
    _ = section.read::<Whole>().map_err(check_problems);
    let values = Vec::from_iter(section.options().map(|(name, text)| (name.into(), text.into())));
    let defaults: Whole = file.section("\n").read().unwrap();
    let own = defaults.own.with(&values).unwrap();
    assert_eq!((&own.file, &own.stage), (&None, &None));
    true
}

fn parse(text: &str) -> Result<ConfigFile, Problems> {
    ConfigFile::parse(Path::new("/pepsi.conf"), text)
}

fn show(file: &ConfigFile) -> String {
    let mut text = String::new();
    for (name, section) in file.sections("") {
        text += &format!("[ {name} ]\n");
        for (name, value) in section.options() {
            let quote = if value.contains('"') { "" } else { "\"" };
            text += &format!("{name} = {quote}{value}{quote}\n");
        }
    }
    text
}
