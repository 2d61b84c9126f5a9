//! `consume --from`.

use crate::support::Fixture;

#[test]
fn a_reader_starts_at_the_last_records_or_at_a_time() {
    const NEW_YEAR: u64 = 1_767_225_600_000;
    let cluster = Fixture::healthy(1);
    cluster.create("t --partitions 2 --segment-size 1KiB");
    let record = |ms: &u64| {
        let (timestamp, key) = (NEW_YEAR + ms, "k".repeat(300));
        format!("{{\"timestamp\":{timestamp},\"key\":\"{key}\",\"value\":\"{ms}\"}}\n")
    };
    // Timestamps need not rise. Each run fills a segment.
    for run in [[0, 10, 20], [15, 40, 30], [5, 50, 45]] {
        cluster.produce("t -p 0 --json", run.iter().map(record).collect::<String>());
    }
    cluster.produce("t -p 1 --json", record(&7));

    let from = |start: &str| cluster.consume(&format!("t -p 0 --from {start}")).replace('\n', " ");
    let all = "0 10 20 15 40 30 5 50 45 ";
    for (start, expected) in [
        ("-0", ""),
        ("-4", "30 5 50 45 "),
        ("-100", all),
        ("@-1", all),
        ("@2026-01-01", all),
        ("@2026-01-01T01:00:00.011+01:00", "20 15 40 30 5 50 45 "),
        ("@2026-01-01T00:00:00.030Z", "40 30 5 50 45 "),
        ("@1767225600050", "50 45 "),
        ("@1767225600051", ""),
    ] {
        assert_eq!(from(start), expected, "{start}");
    }
    let last = cluster.consume("t --from -1");
    assert!(last == "45\n7\n" || last == "7\n45\n", "{last}");
    cluster.run("consume t --from @2026-01-01T00:00:00").exits(2, &["--from", "+01:00"]);
}
