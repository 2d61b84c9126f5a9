//! What a finished process left, and assertions on it.

use std::process::ExitStatus;

/// A finished process.
pub struct Outcome {
    /// The command line, for messages.
    pub command: String,
    /// How it ended.
    pub status: ExitStatus,
    /// Its standard output.
    pub stdout: Vec<u8>,
    /// Its standard error.
    pub stderr: String,
}

impl Outcome {
    /// Asserts that it exited with 0.
    #[track_caller]
    pub fn succeeds(self) -> Outcome {
        self.exits(0, &[])
    }

    /// Asserts its exit status, and that its standard error has all these words, in any case.
    #[track_caller]
    pub fn exits(self, code: i32, words: &[&str]) -> Outcome {
        let Outcome { command, status, stderr, .. } = &self;
        assert_eq!(status.code(), Some(code), "`{command}` ended with {status}:\n{stderr}");
        for word in words {
            let found = stderr.to_lowercase().contains(&word.to_lowercase());
            assert!(found, "`{command}` does not say {word:?}:\n{stderr}");
        }
        self
    }

    /// Its standard output, which must be UTF-8.
    #[track_caller]
    pub fn text(&self) -> &str {
        str::from_utf8(&self.stdout).expect("the output is UTF-8")
    }

    /// Its standard output, which must be one JSON value.
    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        match serde_json::from_slice(&self.stdout) {
            Ok(value) => value,
            Err(error) => panic!("`{}` printed no JSON ({error}):\n{}", self.command, self.text()),
        }
    }

    /// Its standard output, which must be a JSON value a line.
    #[track_caller]
    pub fn json_lines(&self) -> Vec<serde_json::Value> {
        self.text().lines().map(|line| serde_json::from_str(line).expect(line)).collect()
    }
}
