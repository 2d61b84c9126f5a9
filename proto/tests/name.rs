//! The rules for names.

use proptest::prelude::*;
use stamplog_proto::name::{
    DEFAULT_STREAM, TopicName, check_checkpoint, check_group, check_stream, parse_group,
    parse_transactional_id,
};

fn refusal(text: &str) -> String {
    TopicName::parse(text, DEFAULT_STREAM).unwrap_err().to_string()
}

#[test]
fn a_bad_name_is_refused_with_its_cause() {
    assert_eq!(refusal("../x"), r#"invalid topic name "../x": its stream cannot be "." or "..""#);
    assert!(refusal("").contains("a topic cannot be empty"));
    assert!(refusal("/x").contains("its stream cannot be empty"));
    assert!(refusal("a/b/c").contains("cannot contain '/'"));
    assert!(refusal("größe").contains("cannot contain 'ö'"));
    assert!(refusal(&"x".repeat(250)).contains("at most 249 characters, not 250"));
    assert!(TopicName::parse(&"x".repeat(249), DEFAULT_STREAM).is_ok());
    assert!(TopicName::parse("x", "..").is_err());
    assert!(check_stream("a/b").is_err());
}

#[test]
fn a_group_has_any_printable_name() {
    for name in ["my group", "app:1", "größe", "..", "a\\b", &"x".repeat(4096)] {
        assert_eq!(parse_group(name, "shop"), Ok(("shop", name)));
    }
    assert_eq!(parse_group("default//app/v1", "shop"), Ok(("default", "/app/v1")));
    for name in ["", "a\nb", "\x1b[2J", "a\u{202e}b", &"x".repeat(4097)] {
        let message = check_group(name).unwrap_err().to_string();
        assert!(message.len() < 200 && message.is_ascii() == (name.len() < 4096), "{message}");
        assert!(!message.contains(char::is_control));
    }
}

#[test]
fn transactional_ids_and_checkpoints_have_limits_of_their_own() {
    assert_eq!(parse_transactional_id("app:1", "shop"), Ok(("shop", "app:1")));
    assert_eq!(parse_transactional_id("bank/app/1", "shop"), Ok(("bank", "app/1")));
    assert!(parse_transactional_id(&"x".repeat(512), "shop").is_ok());
    let message = parse_transactional_id(&"x".repeat(513), "shop").unwrap_err().to_string();
    assert!(message.contains("transactional id") && message.contains("512 bytes, not 513"));

    assert_eq!(check_checkpoint(&"x".repeat(255)), Ok(()));
    assert!(["", "a\nb", &"x".repeat(256)].iter().all(|name| check_checkpoint(name).is_err()));
}

proptest! {
    #[test]
    fn a_name_survives_display(stream in "[a-z][A-Z0-9._-]{0,9}", topic in "[.a-z]{3,9}") {
        let name = TopicName::parse(&topic, &stream).unwrap();
        prop_assert_eq!((name.stream(), name.topic()), (&*stream, &*topic));
        prop_assert_eq!(TopicName::parse(&name.to_string(), DEFAULT_STREAM), Ok(name));
    }

    #[test]
    fn a_refusal_is_short_and_printable(text in "\x1b(?s:.){0,2000}") {
        let message = refusal(&text);
        prop_assert!(message.len() < 1000 && !message.contains(char::is_control));
    }
}
