//! Compiles the .proto files with `protox`, so that a build needs no `protoc`, and tells
//! `src/limits` where their repeated fields are.

use std::collections::{BTreeMap, BTreeSet};
use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use prost::Message;
use protox::prost_reflect::{Cardinality, DescriptorPool, Kind, MessageDescriptor};

use crate::table::LIMITS;

#[allow(unreachable_pub)]
#[path = "src/limits/table.rs"]
mod table;

const ROOT: &str = "proto";
const CLIENT_API: [&str; 4] = [
    "proto/stamplog/v1/stamplog.proto",
    "proto/stamplog/v1/groups.proto",
    "proto/stamplog/v1/transactions.proto",
    "proto/stamplog/v1/users.proto",
];
const CLIENT_PACKAGE: &str = "stamplog.v1";
const TABLE: &str = "proto/src/limits/table.rs";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={ROOT}");

    let mut files = Vec::new();
    collect(Path::new(ROOT), &mut files)?;
    files.sort();
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let descriptors = protox::compile(files, [ROOT])?;
    let pool = DescriptorPool::from_file_descriptor_set(descriptors.clone())?;
    fs::write(out.join("counted.rs"), counted(&pool)?)?;
    fs::write(out.join("descriptor.bin"), descriptors.encode_to_vec())?;
    tonic_prost_build::configure()
        .bytes(".")
        // The client exports it.
        .enum_attribute(".stamplog.v1.ErrorCode", "#[non_exhaustive]")
        .codec_path("crate::codec::Codec")
        .compile_fds(descriptors)?;

    let descriptor = protox::compile(CLIENT_API, [ROOT])?.encode_to_vec();
    fs::write(out.join("client_descriptor.bin"), descriptor)?;
    Ok(())
}

/// Implements `Counted` for the request and the response of every call.
fn counted(pool: &DescriptorPool) -> Result<String, String> {
    let (mut messages, mut used) = (BTreeMap::new(), BTreeSet::new());
    let path = |message: &MessageDescriptor| {
        message.full_name().replacen("stamplog", "crate::generated", 1).replace('.', "::")
    };
    for service in pool.services() {
        for method in service.methods() {
            let (request, response) = (method.input(), method.output());
            messages.insert(path(&request), fields(&request, &[], &mut used)?);
            if service.package_name() == CLIENT_PACKAGE {
                messages.entry(path(&response)).or_default();
            } else {
                messages.insert(path(&response), fields(&response, &[], &mut used)?);
            }
        }
    }
    if let Some(row) = (0..LIMITS.len()).find(|row| !used.contains(row)) {
        return Err(format!("no node receives {}: remove it from {TABLE}", LIMITS[row].0));
    }
    let implement = |(path, fields)| {
        format!("impl Counted for {path} {{ const FIELDS: &'static [Field] = &[{fields}]; }}\n")
    };
    Ok(messages.into_iter().map(implement).collect())
}

/// The `Field`s of `message`, which lies within the messages `outer`. Notes the rows that they use.
fn fields(
    message: &MessageDescriptor,
    outer: &[&str],
    used: &mut BTreeSet<usize>,
) -> Result<String, String> {
    let name = message.full_name();
    if outer.contains(&name) {
        return Err(format!("{name} contains itself, so its elements cannot be counted"));
    }
    let mut code = String::new();
    for field in message.fields() {
        let mut inner = String::new();
        let content = match field.kind() {
            Kind::Message(message) => {
                inner = fields(&message, &[outer, &[name]].concat(), used)?;
                format!("One(&[{inner}])")
            }
            Kind::String | Kind::Bytes => "One(&[])".into(),
            Kind::Float
            | Kind::Fixed32
            | Kind::Sfixed32
            | Kind::Double
            | Kind::Fixed64
            | Kind::Sfixed64
                if field.is_list() =>
            {
                return Err(format!("{} cannot be counted: use varints", field.full_name()));
            }
            _ => "Varints".into(),
        };
        let (name, number) = (field.full_name(), field.number());
        let row = LIMITS.iter().position(|(listed, _)| *listed == name);
        let row = match field.cardinality() {
            Cardinality::Repeated => Some(row.ok_or(format!("give {name} a limit in {TABLE}"))?),
            _ if inner.is_empty() => continue,
            _ => None,
        };
        used.extend(row);
        code +=
            &format!("Field {{ number: {number}, row: {row:?}, content: Content::{content} }},");
    }
    Ok(code)
}

fn collect(dir: &Path, files: &mut Vec<PathBuf>) -> io::Result<()> {
    for entry in fs::read_dir(dir)? {
        let path = entry?.path();
        if path.is_dir() {
            collect(&path, files)?;
        } else if path.extension().is_some_and(|extension| extension == "proto") {
            files.push(path);
        }
    }
    Ok(())
}
