//! Key files, what a certificate may be used for, and chains.

use std::fs;

use anyhow::bail;
use jiff::{SignedDuration, Timestamp};
use pepsi_crypto::smime::{self, is_anchored};
use pepsi_crypto::{Certificate, Error, Imported, Purpose, Unusable, import};

use super::{ADA, BO, key_of, secret_keys};
use crate::support::{SmimeCa, SmimeUser, TestResult, vectors};

const TWO_YEARS: SignedDuration = SignedDuration::from_hours(2 * 365 * 24);

fn certificate_in(file: impl AsRef<[u8]>) -> TestResult<smime::Certificate> {
    match &import(file.as_ref(), None)?[..] {
        [Imported::Public(Certificate::Smime(certificate))] => Ok(certificate.clone()),
        other => bail!("not one certificate: {other:?}"),
    }
}

#[test]
fn every_format_gives_the_same_key() -> TestResult {
    let ada = SmimeCa::new()?.issue(ADA)?;
    let expected = key_of(&ada)?;
    let locked_pem = |options| {
        let key =
            ada.openssl(&format!("pkey -in key.pem -aes256 -passout pass:sesame {options}"), b"")?;
        anyhow::Ok([key, ada.certificate()?.into()].concat())
    };
    for file in [
        ada.pkcs12("sesame", "")?,
        ada.pkcs12("sesame", "-legacy")?,
        locked_pem("")?,
        locked_pem("-traditional")?,
    ] {
        assert_eq!(secret_keys(&file, Some("sesame"))?[0].to_bytes(), expected.to_bytes());
        for wrong in [None, Some("barley"), Some("nul\0")] {
            assert_eq!(import(&file, wrong).err(), Some(Error::Passphrase));
        }
    }
    let certificate = expected.certificate();
    assert_eq!(smime::SecretKey::from_bytes(&expected.to_bytes())?.certificate(), certificate);
    assert_eq!(certificate_in(certificate.to_text())?, certificate);
    for command in ["x509 -in cert.pem -outform DER", "crl2pkcs7 -nocrl -certfile cert.pem"] {
        assert_eq!(
            certificate_in(ada.openssl(command, b"")?)?.fingerprint(),
            certificate.fingerprint()
        );
    }
    let printed =
        String::from_utf8(ada.openssl("x509 -in cert.pem -noout -fingerprint -sha256", b"")?)?;
    assert!(printed.replace(':', "").contains(&format!("={}\n", certificate.fingerprint())));

    let error = import(&ada.openssl("pkey -in key.pem", b"")?, None).expect_err("a bare key");
    assert!(error.to_string().contains("certificate must be in the same file"), "{error}");
    Ok(())
}

#[test]
fn a_certificate_serves_only_its_holder_its_uses_and_its_time() -> TestResult {
    let (ca, ada) = (SmimeCa::new()?, ADA.parse()?);
    for (key, extensions, signs, encrypts) in [
        (SmimeUser::P256, "", true, true),
        (SmimeUser::P256, "keyUsage=digitalSignature", true, false),
        (SmimeUser::P256, "keyUsage=keyAgreement", false, true),
        (SmimeUser::P256, "extendedKeyUsage=serverAuth", false, false),
        (SmimeUser::RSA, "keyUsage=keyEncipherment", false, true),
        ("rsa:1024", "", false, false),
    ] {
        let certificate = certificate_in(ca.issue_with(ADA, key, extensions)?.certificate()?)?;
        let serves = |purpose| certificate.check(purpose, &ada, Timestamp::now()).is_ok();
        assert_eq!(
            (serves(Purpose::Sign), serves(Purpose::Encrypt)),
            (signs, encrypts),
            "{key} {extensions}"
        );
    }

    let certificate = certificate_in(ca.issue("Ada@Example.ORG")?.certificate()?)?;
    let (now, check) =
        (Timestamp::now(), |address, time| certificate.check(Purpose::Sign, address, time));
    assert_eq!(check(&ada, now), Ok(()));
    assert_eq!(check(&ada, now + TWO_YEARS), Err(Unusable::Expired));
    assert_eq!(check(&ada, now - TWO_YEARS), Err(Unusable::NotYetValid));
    assert_eq!(certificate.check(Purpose::Sign, &BO.parse()?, now), Err(Unusable::OtherAddress));
    Ok(())
}

#[test]
fn a_chain_leads_to_its_own_anchor_while_it_is_valid() -> TestResult {
    let ca = SmimeCa::new()?;
    let ada = ca.intermediate()?.issue_with(ADA, SmimeUser::P256, "keyUsage=keyAgreement")?;
    let (anchors, strangers) =
        ([certificate_in(ca.root())?], [certificate_in(SmimeCa::new()?.root())?]);
    let whole = certificate_in(ada.certificate()?)?;
    let bare = certificate_in(ada.openssl("x509 -in cert.pem", b"")?)?;
    let now = Timestamp::now();

    assert!(is_anchored(&whole, &anchors, now));
    assert!(!is_anchored(&whole, &anchors, now + TWO_YEARS));
    assert!(!is_anchored(&whole, &strangers, now));
    assert!(!is_anchored(&bare, &anchors, now));
    assert!(is_anchored(&bare.merge(&whole), &anchors, now));
    Ok(())
}

#[test]
fn the_examples_of_rfc_9216_import_and_chain() -> TestResult {
    let Some(folder) = vectors("smime-rfc9216")? else { return Ok(()) };
    let root = |name| {
        certificate_in(fs::read(
            folder.join(format!("{name}-certification-authority-root-certificate.pem")),
        )?)
    };
    let now = "2026-01-01T00:00:00Z".parse()?;
    for (section, name, is_rsa) in
        [(4, "alice", true), (5, "bob", true), (7, "carlos", false), (8, "dana", false)]
    {
        let file = fs::read(folder.join(format!("{section}.5-pkcs-12-object-for-{name}.pem")))?;
        let certificates: Vec<_> =
            secret_keys(&file, Some(name))?.iter().map(|key| key.certificate()).collect();
        assert_eq!(certificates.len(), 2, "{name}");
        // Each archive has its authority's certificate as signed by the other one.
        for anchor in [root("3.1-rsa")?, root("6.1-ed25519")?] {
            let anchors = [anchor];
            assert!(certificates.iter().all(|one| is_anchored(one, &anchors, now)), "{name}");
        }
        let address = format!("{name}@smime.example").parse()?;
        for purpose in [Purpose::Sign, Purpose::Encrypt] {
            let fit = certificates.iter().filter(|one| one.check(purpose, &address, now).is_ok());
            assert_eq!(fit.count(), usize::from(is_rsa), "{name} {purpose:?}");
        }
    }
    Ok(())
}
