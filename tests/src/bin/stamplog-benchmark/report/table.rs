//! The results as Markdown.

use std::collections::{BTreeMap, BTreeSet};

use super::targets::{self, Against, Target};
use super::{SECTIONS, Section, number};
use crate::results::Results;
use crate::system::System;
use crate::workload::WORKLOADS;

pub(super) fn all(results: &Results) -> String {
    let versions = results.versions.iter().map(|(name, version)| format!(" {name} {version}."));
    let mut text = format!(
        "{}.{}\n\nEach figure is the median of its rounds, with the range in brackets. \
         Memory is that of three nodes together.\n",
        results.machine,
        versions.collect::<String>()
    );
    for section in &SECTIONS {
        text += &figures(results, section);
    }
    let verdicts = targets::all().into_iter().filter_map(|target| verdict(results, &target));
    let headings = ["Workload", "System", "Figure", "Target", "Measured", "Verdict"];
    text += &table("Targets", &headings, verdicts.collect());
    let mut remarks: BTreeMap<_, BTreeSet<&str>> = BTreeMap::new();
    for run in &results.runs {
        for remark in &run.remarks {
            remarks.entry((run.system.title(), remark)).or_default().insert(&run.workload);
        }
    }
    let remarks = remarks.into_iter().map(|((system, remark), workloads)| {
        vec![system.into(), remark.clone(), Vec::from_iter(workloads).join(", ")]
    });
    text += &table("Unusual runs", &["System", "Remark", "Workloads"], remarks.collect());
    let failures = results.runs.iter().filter_map(|run| {
        let error = run.error.as_ref()?.lines().next().unwrap_or_default().replace('|', "/");
        Some(vec![run.workload.clone(), run.system.title().into(), run.round.to_string(), error])
    });
    text + &table("Failed runs", &["Workload", "System", "Round", "Error"], failures.collect())
}

fn figures(results: &Results, section: &Section) -> String {
    let (rows, (main, _)) = (section.rows(results), section.columns[0]);
    let ran = |system: &System| rows.iter().any(|(_, systems)| systems.contains(system));
    let others: Vec<_> =
        [System::Relay, System::Kafka, System::Iggy].into_iter().filter(ran).collect();
    let ratios: Vec<_> = others.iter().map(|other| format!("× {}", other.title())).collect();
    let mut headings = vec!["Workload", "System"];
    headings.extend(section.columns.iter().map(|(_, title)| title));
    headings.splice(3..3, ratios.iter().map(String::as_str));

    let mut lines = Vec::new();
    for (workload, systems) in &rows {
        for &system in systems {
            let median = |system, figure| results.median(workload.name, system, figure);
            let spread = results.spread(workload.name, system, main).expect("it has a row");
            let [middle, lowest, highest] =
                [spread.median, spread.lowest, spread.highest].map(number);
            let title = if system == systems[0] { workload.title } else { "" };
            let mut cells = vec![
                title.into(),
                system.title().into(),
                format!("{middle} ({lowest} to {highest})"),
            ];
            let ratio = |&other| median(other, main).filter(|&it| other != system && it > 0.0);
            cells
                .extend(others.iter().map(|other| cell(ratio(other).map(|it| spread.median / it))));
            cells.extend(section.columns[1..].iter().map(|(name, _)| cell(median(system, name))));
            lines.push(cells);
        }
    }
    table(section.title, &headings, lines)
}

/// Nothing, if the target's own workload and system have no results.
fn verdict(results: &Results, target: &Target) -> Option<Vec<String>> {
    let &Target { workload, system, figure, against, bound } = target;
    let own = results.median(workload, system, figure)?;
    let find = |name| WORKLOADS.iter().find(|it| it.name == name).expect("a known workload");
    let (other, unit) = match against {
        Against::Nothing => (None, String::new()),
        Against::System(other) => (Some((workload, other)), format!(" × {}", other.title())),
        Against::Workload(other) => (Some((other, system)), format!(" × “{}”", find(other).title)),
    };
    let base =
        other.map_or(Some(1.0), |(workload, system)| results.median(workload, system, figure));
    let measured = base.map(|base| own / base);
    let call = |(workload, system)| results.call(workload, system);
    let verdict = match measured.map(|it| bound.admits(it)) {
        None => "not measured",
        _ if other.is_some_and(|other| call(other) != call((workload, system))) => "measured apart",
        Some(true) => "met",
        Some(false) => "**missed**",
    };
    let sections = SECTIONS.iter().filter(|section| (section.has)(find(workload).kind));
    let (_, heading) = sections.flat_map(|it| it.columns).find(|(name, _)| *name == figure)?;
    let target = format!("{bound}{unit}");
    let cells = [find(workload).title, system.title(), heading, &target, &cell(measured), verdict];
    Some(cells.map(str::to_owned).into())
}

fn cell(value: Option<f64>) -> String {
    value.map(number).unwrap_or_default()
}

fn table(title: &str, headings: &[&str], rows: Vec<Vec<String>>) -> String {
    if rows.is_empty() {
        return String::new();
    }
    let rule = "|---".repeat(headings.len());
    let body: String = rows.iter().map(|cells| format!("| {} |\n", cells.join(" | "))).collect();
    format!("\n### {title}\n\n| {} |\n{rule}|\n{body}", headings.join(" | "))
}
