//! An interface as facts, a line each, which may be added to and never changed.

use std::collections::BTreeMap;
use std::{env, fs};

use serde_json::Value;

/// The type of a JSON field that has only been seen without a value. It is held to no type.
const NULL: &str = "null";

/// The fields whose strings are names that a program may compare.
const NAMING: [&str; 10] = [
    "state",
    "kind",
    "phase",
    "protocol",
    "durability",
    "timestamps",
    "by",
    "right",
    "scope",
    "code",
];
/// The fact of such a name. Those that only show for a moment need not be recorded.
const NAME: &str = "a name";

/// For each part of an interface, what a program may rely on.
#[derive(Default)]
pub(super) struct Shape(BTreeMap<String, String>);

impl Shape {
    pub(super) fn add(&mut self, part: String, fact: impl ToString) {
        let fact = fact.to_string();
        let known = self.0.entry(part).or_insert_with(|| fact.clone());
        if known == NULL {
            *known = fact;
        } else if fact != NULL && !known.split(" | ").any(|it| it == fact) {
            let mut all: Vec<_> = known.split(" | ").chain([&*fact]).collect();
            all.sort_unstable();
            *known = all.join(" | ");
        }
    }

    /// Adds the type of `value` and of everything in it.
    pub(super) fn add_json(&mut self, path: &str, value: &Value) {
        let kind = match value {
            Value::Null => NULL,
            Value::Bool(_) => "boolean",
            Value::Number(_) => "number",
            Value::String(text) => {
                if path.rsplit_once('.').is_some_and(|(_, field)| NAMING.contains(&field)) {
                    self.add(format!("{path} {text:?}"), NAME);
                }
                "string"
            }
            Value::Array(items) => {
                items.iter().for_each(|item| self.add_json(&format!("{path}[]"), item));
                "array"
            }
            Value::Object(fields) => {
                fields.iter().for_each(|(key, it)| self.add_json(&format!("{path}.{key}"), it));
                "object"
            }
        };
        self.add(path.trim_end().to_owned(), kind);
    }

    fn parse(text: &str) -> Shape {
        let facts = text.lines().map(|line| line.split_once(" = ").expect(line));
        Shape(facts.map(|(part, fact)| (part.to_owned(), fact.to_owned())).collect())
    }

    /// The facts of `released` that no longer hold.
    fn breaks(&self, released: &Shape) -> Vec<String> {
        let judge = |(part, was): (&String, &String)| match self.0.get(part) {
            None => Some(format!("{part} is gone")),
            Some(is) if is == was || was == NULL => None,
            Some(is) => Some(format!("{part} was {was}, and is {is}")),
        };
        released.0.iter().filter_map(judge).collect()
    }

    /// Asserts that it is what the file records. `RECORD_SHAPES=1` first adds what is new.
    #[track_caller]
    pub(super) fn assert_recorded_in(self, file: &str) {
        let path = super::folder().join(file);
        let recorded = Shape::parse(&fs::read_to_string(&path).expect(file));
        let breaks = self.breaks(&recorded);
        assert!(breaks.is_empty(), "programs that rely on {file} would break: {breaks:#?}");
        if env::var_os("RECORD_SHAPES").is_some() {
            let lines = self.0.iter().map(|(part, fact)| format!("{part} = {fact}\n"));
            return fs::write(path, lines.collect::<String>()).expect(file);
        }
        let is_new =
            |(part, fact): &(&String, &String)| *fact != NAME && !recorded.0.contains_key(*part);
        let new: Vec<_> = self.0.iter().filter(is_new).map(|(part, _)| part).collect();
        assert!(new.is_empty(), "run this test with RECORD_SHAPES=1, to add to {file}: {new:#?}");
    }
}

#[test]
fn a_field_may_be_added_but_not_removed_or_given_another_type() {
    let of = |json: &str| {
        let mut shape = Shape::default();
        shape.add_json("x", &json.parse().unwrap());
        shape
    };
    let released = of(r#"[{"a": null, "b": null}, {"a": 1, "b": null}]"#);
    assert_eq!(of(r#"[{"a": 2, "b": "set", "c": 3}]"#).breaks(&released), [""; 0]);
    assert_eq!(
        of(r#"[{"a": 1}, {"a": "1"}]"#).breaks(&released),
        ["x[].a was number, and is number | string", "x[].b is gone"]
    );
    let renamed = of(r#"{"state": "begun"}"#).breaks(&of(r#"{"state": "open"}"#));
    assert_eq!(renamed, [r#"x.state "open" is gone"#]);
}
