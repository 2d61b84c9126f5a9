//! The results as SVG: a row of bar charts for each workload, one chart for each figure.

use super::{SECTIONS, number};
use crate::results::Results;
use crate::system::System;

/// The first so many of a section's columns are drawn.
const COLUMNS: usize = 5;
const MARGIN: f64 = 16.0;
const LABEL_WIDTH: f64 = 170.0;
const COLUMN_WIDTH: f64 = 160.0;
/// The longest bar of a chart. The rest of its column is for the number.
const BAR_WIDTH: f64 = 105.0;
const LINE: f64 = 15.0;

pub(super) fn draw(results: &Results) -> String {
    let width = 2.0 * MARGIN + LABEL_WIDTH + COLUMNS as f64 * COLUMN_WIDTH;
    let mut y = MARGIN + LINE;
    let note = "Medians. Each chart has a scale of its own, from zero. \
                Longer is better for MB/s, and shorter for all else.";
    let mut body = text(MARGIN, y, r##"fill="#555""##, note);
    for section in &SECTIONS {
        for (workload, systems) in section.rows(results) {
            y += LINE;
            body += &format!("<path d=\"M{MARGIN} {y}H{}\" stroke=\"#ddd\"/>\n", width - MARGIN);
            y += LINE + 2.0;
            body += &text(MARGIN, y, r#"font-weight="bold" font-size="12""#, workload.title);
            y += LINE;
            let line = |index: usize| y + (1 + index) as f64 * LINE;
            for (index, system) in systems.iter().enumerate() {
                body += &text(MARGIN, line(index), "", system.title());
            }
            for (column, (figure, heading)) in section.columns.iter().take(COLUMNS).enumerate() {
                let x = MARGIN + LABEL_WIDTH + column as f64 * COLUMN_WIDTH;
                let values = systems.iter().map(|&it| results.median(workload.name, it, figure));
                let Some(largest) = values.clone().flatten().reduce(f64::max) else { continue };
                body += &text(x, y, r##"fill="#555""##, heading);
                for (index, value) in values.enumerate() {
                    let Some(value) = value else { continue };
                    // `max` also replaces the NaN of a chart that is all zeros.
                    let length = (value / largest * BAR_WIDTH).max(1.0);
                    body += &format!(
                        "<rect x=\"{x}\" y=\"{}\" width=\"{length:.1}\" height=\"11\" fill=\"{}\"/>\n",
                        line(index) - 10.0,
                        colour(systems[index]),
                    );
                    body += &text(x + length + 4.0, line(index), "", &number(value));
                }
            }
            y = line(systems.len() - 1) - 4.0;
        }
    }
    let height = y + 2.0 * MARGIN;
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 {width} {height}\" \
         width=\"{width}\" height=\"{height}\" font-family=\"sans-serif\" font-size=\"11\">\n\
         <title>Stamplog beside its peers</title>\n\
         <rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n{body}</svg>\n"
    )
}

/// `content` is always one of our own titles or a number, so nothing needs escaping.
fn text(x: f64, y: f64, attributes: &str, content: &str) -> String {
    format!("<text x=\"{x:.0}\" y=\"{y:.0}\" {attributes}>{content}</text>\n")
}

fn colour(system: System) -> &'static str {
    match system {
        System::Relay => "#a6a6a6",
        System::Stamplog => "#0b5cad",
        System::StamplogNosync => "#5b9bd5",
        System::StamplogKafka => "#9cc7ec",
        System::Kafka => "#e08a1e",
        System::Iggy => "#2f9e77",
    }
}
