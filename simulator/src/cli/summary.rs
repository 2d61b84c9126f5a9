//! What all the seeds did together.

use std::io::{self, Write};
use std::time::Duration;

use stamplog_sim::{Counters, Report};

const LINE_COLUMNS: usize = 100;

#[derive(Default)]
pub(super) struct Summary {
    seeds: usize,
    pub(super) failed: usize,
    acked: usize,
    lost: usize,
    view_changes: usize,
    faults: Counters,
    paths: Counters,
}

impl Summary {
    pub(super) fn add(&mut self, report: &Report) {
        self.seeds += 1;
        self.failed += usize::from(!report.ok);
        self.acked += report.acked;
        self.lost += if report.ok { report.lost } else { 0 };
        self.view_changes += report.view_changes;
        for (sums, counters) in
            [(&mut self.faults, &report.faults), (&mut self.paths, &report.paths)]
        {
            for (name, count) in counters.iter().filter(|(_, count)| **count > 0) {
                *sums.entry(name.clone()).or_default() += count;
            }
        }
    }

    /// `expected` are the paths that some seed should have reached.
    pub(super) fn show(
        &self,
        out: &mut impl Write,
        expected: &[&str],
        took: Duration,
    ) -> io::Result<()> {
        let Self { seeds, failed, acked, lost, view_changes, faults, paths } = self;
        let counted = |(name, count)| format!("{name} {count}");
        list(out, "faults injected", faults.iter().map(counted))?;
        list(out, "rare paths reached", paths.iter().map(counted))?;
        if !expected.is_empty() {
            let missed = expected.iter().filter(|name| !paths.contains_key(**name));
            list(out, "rare paths that no seed reached", missed.map(|name| name.to_string()))?;
        }
        writeln!(out, "view changes: {view_changes}")?;
        writeln!(out, "records acknowledged: {acked}")?;
        writeln!(out, "of those, lost as their durability allows, and reported: {lost}")?;
        writeln!(out, "time: {:.1} s", took.as_secs_f64())?;
        writeln!(out, "seeds: {} passed, {failed} failed", seeds - failed)
    }
}

fn list(out: &mut impl Write, title: &str, items: impl Iterator<Item = String>) -> io::Result<()> {
    let mut lines: Vec<String> = Vec::new();
    for item in items {
        match lines.last_mut() {
            Some(line) if line.len() + item.len() + 5 <= LINE_COLUMNS => {
                *line += &format!(", {item}")
            }
            _ => lines.push(item),
        }
    }
    match lines.is_empty() {
        true => writeln!(out, "{title}: none"),
        false => writeln!(out, "{title}:\n  {}", lines.join(",\n  ")),
    }
}
