//! The input is a frame from a sandbox, before it is padded or cut to the size of a frame.

use serde_json::Value;

use crate::messages::{FRAME_BYTES, Report};

/// Panics if a frame that is accepted reads back as another report, or if a
/// report that was cut short is accepted.
pub fn check(input: &[u8]) {
    let mut frame = input.to_vec();
    frame.resize(FRAME_BYTES, b' ');
    if let Ok(report) = Report::from_frame(&frame) {
        let printed = report.to_frame().expect("a report can be encoded");
        assert_eq!(printed.len(), FRAME_BYTES);
        assert_eq!(Report::from_frame(&printed).ok().as_ref(), Some(&report));
        // A tree cannot hold all that the runner skips in an unknown field, such as `1e999`.
        if let Ok(tree) = serde_json::from_slice::<Value>(&frame) {
            assert_eq!(serde_json::from_value::<Report>(tree).ok(), Some(report));
        }
    }

    // Init puts error messages of any length into a report.
    let report = Report::SetUpFailed(String::from_utf8_lossy(input).into_owned());
    let fits = serde_json::to_vec(&report).expect("a report can be encoded").len() <= FRAME_BYTES;
    let frame = report.to_frame().expect("a report can be encoded");
    assert_eq!(frame.len(), FRAME_BYTES);
    assert_eq!(Report::from_frame(&frame).ok(), fits.then_some(report));
}

#[test]
fn seeds_pass() {
    sandstep_fuzzing::check_seeds(env!("CARGO_MANIFEST_DIR"), "init_report", check);
}
