use std::fs;
use std::time::Duration;

use super::*;

type Pairs<'a> = &'a [(&'static str, &'a str)];

fn resolve(flags: Pairs, variables: Pairs, file: impl AsRef<[u8]>) -> Result<Settings, String> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("stamplog.toml");
    fs::write(&path, file).unwrap();
    for name in ["admin-password", "cluster-secret", "s3-secret-key"] {
        fs::write(folder.path().join(name), "\u{feff}sixteen bytes or more\r\n").unwrap();
    }
    let mut flags = Flags(flags.iter().map(|&(name, text)| (name, text.into())).collect());
    flags.0.insert(CONFIG, path.into());
    let environment = |name: &str| Some(variables.iter().find(|pair| pair.0 == name)?.1.into());
    Settings::resolve(&flags, &environment)
}

#[track_caller]
fn assert_refused(result: Result<Settings, String>, words: &[&str]) {
    let error = result.err().expect("the settings are refused");
    assert!(words.iter().all(|word| error.contains(word)), "{words:?} are not all in: {error}");
}

const DATA_DIR: Pairs = &[("data-dir", "/data")];

#[test]
fn a_flag_beats_a_variable_which_beats_the_file() {
    let Settings { config, log_level, .. } = resolve(
        &[("shards", "3")],
        &[("STAMPLOG_SHARDS", "2"), ("STAMPLOG_DISK_RESERVE", "1 gib"), ("STAMPLOG_LOG_LEVEL", "")],
        "data-dir = '/data'\nshards = 1\ndisk-reserve = 5\nlog-level = 'DEBUG'",
    )
    .unwrap();
    assert_eq!((config.shards, config.reserve_bytes), (3, 1 << 30));
    assert_eq!((config.id, config.data_dir), (0, "/data".into()));
    assert_eq!(log_level, LevelFilter::DEBUG);
}

/// The release's record of the defaults is taken from the help.
#[test]
fn each_default_in_the_help_is_the_real_one() {
    let store = "object-store = 's3://bucket'";
    let resolved = |variables: Pairs| {
        let Settings { config, log_level, log_format } =
            resolve(DATA_DIR, variables, store).unwrap();
        (format!("{config:?}"), log_level, log_format == LogFormat::Json)
    };
    let mut compared = 0;
    for (name, _, help) in flags::SETTINGS {
        let default = help.split_once("[default: ").and_then(|(_, it)| it.strip_suffix(']'));
        // The store's library has the region's.
        let is_literal = |it: &&str| !it.contains(' ') && !["generated", "us-east-1"].contains(it);
        if let Some(default) = default.filter(is_literal) {
            assert_eq!(resolved(&[(variable_name(name).leak(), default)]), resolved(&[]), "{name}");
            compared += 1;
        }
    }
    assert!(compared >= 18, "{compared}");
}

#[test]
fn the_default_ports_and_named_values_are_those_of_the_first_release() {
    let config = resolve(DATA_DIR, &[("STAMPLOG_ID", "2")], "").unwrap().config;
    assert_eq!([config.listen, config.peer_listen], ["127.0.0.1:7402", "127.0.0.1:7502"]);
    for (name, values) in [
        ("log-level", "off error warn info debug trace"),
        ("log-format", "text json"),
        ("kafka-listen", "off"),
        ("http-listen", "off"),
        ("sync-interval", "off"),
    ] {
        for value in values.split(' ') {
            assert!(
                resolve(DATA_DIR, &[], format!("{name} = '{value}'")).is_ok(),
                "{name} {value}"
            );
        }
    }
}

#[test]
fn the_file_may_have_a_byte_order_mark_crlf_and_underscores() {
    let file = "\u{feff}sync_interval = '500 ms'\r\nmax_record_size = 1048576\r\n";
    let config = resolve(DATA_DIR, &[], file).unwrap().config;
    assert_eq!(config.sync_interval, Duration::from_millis(500));
    assert_eq!(config.max_record_bytes, 1 << 20);
}

#[test]
fn the_file_may_be_utf16_but_not_utf32() {
    let file = "\u{feff}# größe\r\nshards = 3";
    for order in [u16::to_le_bytes, u16::to_be_bytes] {
        let utf16: Vec<_> = file.encode_utf16().flat_map(order).collect();
        assert_eq!(resolve(DATA_DIR, &[], utf16).unwrap().config.shards, 3);
    }
    let utf32: Vec<_> = file.chars().flat_map(|it| u32::from(it).to_le_bytes()).collect();
    assert_refused(resolve(DATA_DIR, &[], utf32), &["stamplog.toml line 1", "UTF-32"]);
}

#[test]
fn a_relative_path_starts_from_the_file_that_gives_it() {
    let from_file = resolve(&[], &[], "data-dir = 'data'").unwrap().config.data_dir;
    assert!(from_file.is_absolute() && from_file.ends_with("data"), "{from_file:?}");
    let from_flag = resolve(&[("data-dir", "data")], &[], "").unwrap().config.data_dir;
    assert_eq!(from_flag, Path::new("data"));
}

#[test]
fn peers_are_a_string_an_array_or_a_table_and_give_the_peer_address() {
    for peers in [
        "peers = '0=a:1, 1=[::1]:2,'",
        "peers = ['0=a:1', '1=[::1]:2']",
        "peers = { 0 = 'a:1', 1 = '[::1]:2' }",
        "[peers]\n0 = 'a:1'\n1 = '[::1]:2'",
    ] {
        let config = resolve(DATA_DIR, &[("STAMPLOG_ID", "1")], peers).unwrap().config;
        assert_eq!(config.peers, [(0, "a:1".into()), (1, "[::1]:2".into())].into(), "{peers}");
        assert_eq!(config.peer_listen, "[::1]:2");
    }
}

#[test]
fn a_mistake_in_the_file_names_its_line() {
    for (file, cause) in [
        (&b"id = 0\r\nshard = 2\r\n"[..], "unknown key `shard`"),
        (b"\n[server]\nid = 0", "unknown key `server`"),
        (b"\nconfig = 'other.toml'", "unknown key `config`"),
        (b"\nshards = 'many'", "whole number"),
        (b"\nshards = 1.5", "float"),
        (b"\nauto-create-topics = 2", "true or false"),
        (b"\nsync-interval = 1s", "write a setting as"),
        (b"log-level = 'info'\nlog_level = 'warn'", "set twice"),
        (b"\n# caf\xe9", "UTF-8"),
    ] {
        assert_refused(resolve(DATA_DIR, &[], file), &["stamplog.toml line 2", cause]);
    }
}

#[test]
fn a_wrong_value_names_its_flag_or_variable() {
    assert_refused(resolve(DATA_DIR, &[("STAMPLOG_SHARDS", "-1")], ""), &["STAMPLOG_SHARDS", "-1"]);
    for (name, text, cause) in [
        ("listen", "7400", "HOST:PORT"),
        ("listen", "a:74000", "not a port"),
        ("kafka-listen", "9092", "or off"),
        ("http-listen", "7600", "or off"),
        ("log-format", "xml", "text or json"),
        ("advertise", "http://a", "not a port"),
        ("peers", "a:1,b:1", "ID=HOST:PORT"),
        ("peers", "0=a:1,0=b:1", "node 0 is listed twice"),
        ("peers", "0=a:1,1=a:1", "a:1 is listed twice"),
        ("peers", "", "no peer"),
        ("disk-reserve", "1 parsec", "parsec"),
        ("log-level", "loud", "debug"),
        ("data-dir", "", "empty"),
    ] {
        let flag = format!("--{name}");
        assert_refused(resolve(&[DATA_DIR[0], (name, text)], &[], ""), &[&flag, cause]);
    }
}

#[test]
fn a_value_out_of_range_or_under_a_tilde_names_its_source() {
    for (name, text, cause) in [
        ("shards", "0", "1 to 256"),
        ("max-record-size", "65MiB", "64MiB"),
        ("sync-interval", "1ms", "50ms"),
        ("listen", "0.0.0.0:7400", "advertise"),
        ("peers", "0=a:1,1=a:2,2=a:3,3=a:4,4=a:5,5=a:6", "at most 5"),
        ("peers", "1=a:1", "`id` in "),
        ("data-dir", "~/data", "full path"),
    ] {
        let base = if name == "data-dir" { "id = 0\n" } else { "id = 0\ndata-dir = '/data'" };
        assert_refused(resolve(&[(name, text)], &[], base), &[&format!("--{name}"), cause]);
        let variable: &str = variable_name(name).leak();
        assert_refused(resolve(&[], &[(variable, text)], base), &[variable, cause]);
        let file = format!("{base}\n{name} = '{text}'");
        assert_refused(resolve(&[], &[], file), &["stamplog.toml line 3", cause]);
    }
    assert!(resolve(&[("data-dir", "./~")], &[], "").is_ok());
}

#[test]
fn with_syncs_off_neither_age_nor_size_starts_one() {
    let limits = |text| {
        let settings = resolve(&[DATA_DIR[0], ("sync-interval", text)], &[], "");
        settings.unwrap().config.replica_limits()
    };
    assert_eq!(limits("1d").sync_bytes, 32 << 20);
    assert_eq!(limits("OFF").sync_bytes, u64::MAX);
    assert!(limits("off").sync_ticks > 10_000 * limits("1d").sync_ticks);
}

#[test]
fn a_missing_setting_says_how_to_give_it() {
    assert_refused(resolve(&[], &[], ""), &["--data-dir", "STAMPLOG_DATA_DIR"]);
    assert_refused(resolve(DATA_DIR, &[], "peers = '0=a:1,1=b:1'"), &["--id", "STAMPLOG_ID"]);
}

#[test]
fn the_deployed_file_describes_one_of_three_hosts_and_shows_every_key() {
    let file = include_str!("../../../../deploy/stamplog.toml");
    let config = resolve(&[], &[], file).unwrap().config;
    assert_eq!(config.peers.len(), 3);
    assert_eq!(config.data_dir, Path::new("/var/lib/stamplog"));

    let uncommented = keys_uncommented(file);
    // A secret belongs in a file of its own.
    let is_shown =
        |key| ["", "-file"].iter().any(|it| uncommented.contains(&format!("\n{key}{it} = ")));
    assert!(flags::keys().all(is_shown));
    assert_eq!(config.check_security(), Ok(()));
    assert_eq!(config.security.admin_password, Some("sixteen bytes or more".to_owned().into()));
    // It is shown as the alternative to `peers`, and the two exclude each other.
    let uncommented = uncommented.replace("\njoin = ", "\n#join = ");
    let explicit = resolve(&[], &[], uncommented).unwrap().config;
    let defaults = |c: &Config| (c.max_record_bytes, c.reserve_bytes, c.sync_interval);
    assert_eq!(defaults(&explicit), defaults(&config));
}

fn keys_uncommented(file: &str) -> String {
    flags::keys().fold(file.to_owned(), |file, key| {
        file.replace(&format!("\n#{key} = "), &format!("\n{key} = "))
    })
}
