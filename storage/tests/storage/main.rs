//! The storage crate's promises, tested on a simulated disk and once on a real one.

mod data_dir;
mod entry_format;
mod inspect;
mod journal;
mod log_base;
mod log_damage;
mod log_mend;
mod log_model;
mod log_restart;
mod log_running;
mod memory_disk;
mod open_files;
mod os_disk;
mod redo;
mod support;
