//! Every kind of key, against the Go age, and the formats that earlier releases stored.

use crate::lab::pki::AgeKey;
use crate::lab::*;

tests![
    what_the_go_age_encrypts_opens_here,
    an_identity_file_may_have_a_passphrase,
    a_wrong_key_names_the_keys_that_would_do,
    stored_formats_still_open,
];

fn verify(snapshot: &[u8]) -> Run {
    product().args(["verify", &file(snapshot)])
}

/// The stock age reads a passphrase only from a terminal.
pub fn age_with_passphrase(flags: &str, passphrase: &str, input: &[u8]) -> Vec<u8> {
    let output = folder().join("out");
    tool("age")
        .words(flags)
        .arg("-o")
        .arg(&output)
        .arg(file(input))
        .input(format!("{passphrase}\n{passphrase}\n"))
        .on_a_terminal()
        .ok();
    std::fs::read(output).unwrap()
}

fn what_the_go_age_encrypts_opens_here() {
    let keys = [AgeKey::generate(""), AgeKey::generate("-pq"), AgeKey::generate("")];
    let ring = keys.iter().map(|key| read(&key.path)).collect::<String>().replace('\n', "\r\n");
    let saved_by_powershell =
        file(format!("\u{feff}{ring}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    for key in &keys {
        let armored = tool("age").args(["-a", "-r", &key.public]).input(etcd::small_snapshot()).bytes();
        for sealed in [key.seal(&etcd::small_snapshot()), armored] {
            verify(&sealed).args(["-i", &saved_by_powershell]).ok();
        }
    }
}

fn an_identity_file_may_have_a_passphrase() {
    let key = AgeKey::generate("");
    let sealed = key.seal(&etcd::small_snapshot());
    let [binary, armored] =
        ["-p", "-p -a"].map(|flags| file(age_with_passphrase(flags, "open sesame", read(&key.path).as_bytes())));
    verify(&sealed).args(["-i", &armored, "--passphrase-file", &file("open sesame\r\n")]).ok();
    verify(&sealed).args(["-i", &armored, "--passphrase-file", &file("shut")]).fails(2, "the passphrase is wrong");
    assert_has(&verify(&sealed).args(["-i", &binary]).input("open sesame\n").on_a_terminal().ok(), "Passphrase for");
}

fn a_wrong_key_names_the_keys_that_would_do() {
    let case = Case::new(json!({}));
    let wanted = case.metadata(&case.back_up(), "recipients");
    let refusal = case
        .offline("verify -i")
        .arg(AgeKey::generate("").path)
        .args(["--secrets-bundle", &pki::SECRETS.path])
        .fails(2, "wrong key");
    assert_has(&refusal.stderr, &format!("Pass one of the keys with the fingerprints {wanted}"));
    case.offline("verify -i").arg(file(&case.key.public)).fails(2, "line 1 is a public key");

    let private = read(&case.key.path).lines().last().unwrap().to_owned();
    for mistake in [
        case.offline("verify -i").arg(&private),
        case.offline("verify -i").arg(file(&private[..60])),
        case.offline("verify --secrets-bundle").arg(&case.key.path),
    ] {
        assert!(!mistake.output().exits(2).stderr.contains(&private[20..50]));
    }
}

fn stored_formats_still_open() {
    for (snapshot, key) in [
        ("classic.snapshot.zst.age", "--identity=identities.txt"),
        ("post-quantum.snapshot.zst.age", "--identity=identities.txt"),
        ("bundle.snapshot.age", "--secrets-bundle=bundle"),
    ] {
        let restored = folder().join("db");
        product().dir(repo("tests/fixtures")).args(["restore", snapshot, key, "-o"]).arg(&restored).ok();
        assert!(std::fs::read(restored).unwrap() == etcd::small_snapshot(), "{snapshot}");
    }
}
