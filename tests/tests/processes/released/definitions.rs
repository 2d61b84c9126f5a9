//! The shapes of what is declared: the .proto files, and the commands with their flags and settings.

use clap::{Arg, Command};
use prost::Message;
use prost_types::field_descriptor_proto::Label;
use prost_types::{DescriptorProto, EnumDescriptorProto, FileDescriptorSet};

use super::shape::Shape;

#[test]
fn the_proto_files_keep_their_names_numbers_and_types() {
    let mut shape = Shape::default();
    for file in FileDescriptorSet::decode(stamplog_proto::DESCRIPTOR).unwrap().file {
        let package = file.package();
        // Generated code has modules that are named after the files.
        let declared = file.message_type.iter().map(|it| it.name());
        for name in declared.chain(file.enum_type.iter().map(|it| it.name())) {
            if package == "stamplog.v1" {
                shape.add(format!("{package}.{name}"), file.name());
            }
        }
        add_types(&mut shape, package, &file.message_type, &file.enum_type);
        for service in &file.service {
            for call in &service.method {
                let many = |is_stream| if is_stream { "stream " } else { "" };
                let takes = format!("{}{}", many(call.client_streaming()), call.input_type());
                let gives = format!("{}{}", many(call.server_streaming()), call.output_type());
                let path = format!("{package}.{}/{}", service.name(), call.name());
                shape.add(path, format!("{takes} to {gives}"));
            }
        }
    }
    shape.assert_recorded_in("proto.txt");
}

fn add_types(
    shape: &mut Shape,
    scope: &str,
    messages: &[DescriptorProto],
    enums: &[EnumDescriptorProto],
) {
    for kind in enums {
        for value in &kind.value {
            shape.add(format!("{scope}.{}.{}", kind.name(), value.name()), value.number());
        }
    }
    for message in messages {
        let scope = format!("{scope}.{}", message.name());
        for field in &message.field {
            let presence = match field.oneof_index {
                _ if field.label() == Label::Repeated => "repeated ".to_owned(),
                _ if field.proto3_optional() => "optional ".to_owned(),
                Some(index) => format!("oneof {} ", message.oneof_decl[index as usize].name()),
                None => String::new(),
            };
            let scalar = field.r#type().as_str_name().trim_start_matches("TYPE_").to_lowercase();
            let kind = field.type_name.clone().unwrap_or(scalar);
            let fact = format!("{} {presence}{kind}", field.number());
            shape.add(format!("{scope}.{}", field.name()), fact);
        }
        add_types(shape, &scope, &message.nested_type, &message.enum_type);
    }
}

/// A node's flag is also its variable and its key in the settings file.
#[test]
fn the_commands_keep_their_flags_settings_and_defaults() {
    let mut shape = Shape::default();
    add_command(&mut shape, "stamplog", &stamplog::cli::grammar());
    shape.assert_recorded_in("commands.txt");
}

/// The values of the flags that have parsers of their own, and so list no choices.
#[test]
fn the_named_values_are_still_taken() {
    for (command, values) in [
        ("topic create t --durability", "replicated persisted"),
        ("topic create t --scale-by", "bytes records manual"),
        ("topic create t --retention-time", "unlimited"),
        ("topic create t --retention-size", "unlimited"),
        ("topic truncate t --before", "end"),
        ("produce t -z", "none gzip snappy lz4 zstd"),
        ("consume t --from", "start end 7 -7 @1700000000000"),
        ("consume t --reset", "fail start end"),
        ("user alter u --read-rate", "off"),
        ("user grant --cluster u", "describe read write create manage"),
    ] {
        let takes = |value| {
            let words = ["stamplog"].into_iter().chain(command.split(' ')).chain([value]);
            stamplog::cli::grammar().try_get_matches_from(words).is_ok()
        };
        assert!(values.split(' ').all(takes) && !takes("nonsense"), "{command}");
    }
}

fn add_command(shape: &mut Shape, path: &str, command: &Command) {
    let (mut places, mut required) = (1.., Vec::new());
    for arg in command.get_arguments().filter(|arg| !arg.is_hide_set()) {
        let name = match (arg.get_long(), arg.get_short()) {
            (Some(long), _) => format!("--{long}"),
            (None, Some(short)) => format!("-{short}"),
            (None, None) => format!("argument {}", places.next().unwrap()),
        };
        required.extend(arg.is_required_set().then(|| name.clone()));
        let part = format!("{path} {name}");
        let takes = if arg.get_action().takes_values() { "a value" } else { "no value" };
        shape.add(part.clone(), takes);
        if let (Some(short), Some(_)) = (arg.get_short(), arg.get_long()) {
            shape.add(format!("{path} -{short}"), &name);
        }
        if let Some(variable) = arg.get_env() {
            shape.add(format!("{part} variable"), variable.display());
        }
        if let Some(default) = default_of(arg) {
            shape.add(format!("{part} default"), default);
        }
        for choice in arg.get_possible_values().iter().filter(|_| arg.get_action().takes_values()) {
            shape.add(format!("{part} {}", choice.get_name()), "a choice");
        }
    }
    let required = if required.is_empty() { "nothing".into() } else { required.join(", ") };
    shape.add(path.to_owned(), format!("requires {required}"));
    for inner in command.get_subcommands() {
        add_command(shape, &format!("{path} {}", inner.get_name()), inner);
    }
}

/// That of a setting stands in its help, which another test holds to the real one. A default that is
/// told in words depends on other things.
fn default_of(arg: &Arg) -> Option<String> {
    if let [default] = arg.get_default_values() {
        return Some(default.display().to_string());
    }
    let help = arg.get_help()?.to_string();
    let default = help.split_once("[default: ")?.1.rsplit_once(']')?.0;
    (!default.contains(' ')).then(|| default.to_owned())
}
