//! Connection strings and durations.

use std::net::Ipv6Addr;
use std::time::Duration;

use proptest::prelude::*;
use stamplog_client::{ConnectionString, ErrorKind, parse_duration};

fn parse(text: &str) -> ConnectionString {
    text.parse().unwrap()
}

#[test]
fn all_but_a_host_has_a_default() {
    for text in ["stamplog://a", "STAMPLOG://a/", " stamplog://a,a:7400?tls=false&\n"] {
        let url = parse(text);
        assert_eq!(url.addresses(), ["a:7400"]);
        assert_eq!((url.stream(), url.timeout()), ("default", Duration::from_secs(30)));
    }
}

#[test]
fn percent_encoding_is_decoded() {
    let url = parse("stamplog://n%2D1:1,[::1]/sh%6Fp?Timeout=2%20Minutes");
    assert_eq!(url.addresses(), ["n-1:1", "[::1]:7400"]);
    assert_eq!((url.stream(), url.timeout()), ("shop", Duration::from_secs(120)));
}

#[test]
fn each_mistake_is_named() {
    for (text, cause) in [
        ("localhost:7400", "must start with stamplog://"),
        ("stamplog://", "host is missing"),
        ("stamplog://a,", "host is missing"),
        ("stamplog://a b", "cannot contain ' '"),
        ("stamplog://a:", "port"),
        ("stamplog://a:0", "port"),
        ("stamplog://a:+1", "port"),
        ("stamplog://a:65536", "port"),
        ("stamplog://::1", "needs brackets"),
        ("stamplog://[::1", "lacks its ']'"),
        ("stamplog://[::1]7400", "port"),
        ("stamplog://[a]", "no IPv6 address"),
        ("stamplog://a/b/c", "invalid stream name"),
        ("stamplog://a/%ff", "not UTF-8"),
        ("stamplog://a?timout=1s", "unknown option \"timout\""),
        ("stamplog://a?timeout=5", "no duration"),
        ("stamplog://a?timeout=0s", "more than zero"),
        ("stamplog://a?timeout=1s&timeout=2s", "twice"),
        ("stamplog://a?tls=yes", "true or false"),
        ("stamplog://a?ca", "must name a file"),
    ] {
        let error = text.parse::<ConnectionString>().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid);
        assert!(error.to_string().contains(cause), "{text}: {error}");
    }
}

#[test]
fn durations_are_read_in_any_spelling() {
    let week = 7 * 24 * 3600 * 1000;
    for (text, ms) in [("500ms", 500), ("500 MS", 500), ("7d", week), ("7 Days", week)] {
        assert_eq!(parse_duration(text), Ok(Duration::from_millis(ms)));
    }
    for text in ["", "7", "-1s", "soon", "99999999999999999999s", "18446744073709551615s 1000ms"] {
        assert!(parse_duration(text).is_err(), "{text}");
    }
}

proptest! {
    #[test]
    fn the_parts_come_back(
        host in "[a-z0-9][a-z0-9.-]{0,12}",
        ip in any::<u128>().prop_map(Ipv6Addr::from),
        port in 1..=u16::MAX,
        stream in "[A-Za-z0-9_-]{1,20}",
        ms in 1..1_u64 << 40,
    ) {
        let url = parse(&format!("stamplog://{host}:{port},[{ip}]/{stream}?timeout={ms}ms"));
        prop_assert_eq!(url.addresses(), [format!("{host}:{port}"), format!("[{ip}]:7400")]);
        prop_assert_eq!((url.stream(), url.timeout()), (&*stream, Duration::from_millis(ms)));
    }

    #[test]
    fn anything_is_parsed_or_refused(text in r"(stamplog://)?([\[\]:,/?&=%@a1é]|timeout=|.){0,12}") {
        match text.parse::<ConnectionString>() {
            Ok(url) => prop_assert!(!url.addresses().is_empty()),
            Err(error) => prop_assert_eq!(error.kind(), ErrorKind::Invalid),
        }
    }

    #[test]
    fn a_secret_is_never_repeated(
        text in "(stamplog|http)://(me:)?[a/?&=:@,%]{0,3}HUSH[a/?&=:@,%]{0,3}@[a:/?=1]{0,6}",
    ) {
        let shown = format!("{:?}", text.parse::<ConnectionString>());
        prop_assert!(!shown.to_uppercase().contains("HUSH"), "{}", shown);
    }
}
