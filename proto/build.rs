//! Compiles the .proto files with `protox`, so that a build needs no `protoc`.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use prost::Message;

const ROOT: &str = "proto";
const CLIENT_API: &str = "proto/stamplog/v1/stamplog.proto";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={ROOT}");

    let mut files = Vec::new();
    collect(Path::new(ROOT), &mut files)?;
    files.sort();
    tonic_prost_build::configure()
        .bytes(".")
        .codec_path("crate::codec::Codec")
        .compile_fds(protox::compile(files, [ROOT])?)?;

    let descriptor = protox::compile([CLIENT_API], [ROOT])?.encode_to_vec();
    fs::write(PathBuf::from(env::var("OUT_DIR")?).join("client_descriptor.bin"), descriptor)?;
    Ok(())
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
