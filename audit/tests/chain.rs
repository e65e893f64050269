//! The chain holds across restarts, crashes and files, and shows every change.

#![allow(clippy::unwrap_used)]

use std::fs;
use std::path::{Path, PathBuf};

use sandstep_audit::{Event, Kind, ReadError, Reader, Writer, files};
use tempfile::TempDir;

fn event(command: &str) -> Event {
    Event { event: Kind::Started, command: Some(command.into()), ..Event::default() }
}

fn log_of_three() -> (TempDir, PathBuf) {
    let directory = TempDir::new().unwrap();
    for command in ["é\n\"", "two", "x\",\"hash\":\"0\"}"] {
        Writer::open(directory.path()).unwrap().append(event(command)).unwrap();
    }
    let file = files(directory.path()).unwrap().remove(0);
    (directory, file)
}

fn read(directory: &Path) -> Result<Vec<Event>, ReadError> {
    Reader::new(files(directory)?).map(|line| Ok(line?.entry.event)).collect()
}

#[test]
fn any_changed_byte_shows() {
    let (directory, file) = log_of_three();
    let clean = fs::read(&file).unwrap();
    let mut rng = fastrand::Rng::with_seed(2);
    assert_eq!(read(directory.path()).unwrap()[1], event("two"));
    for at in 0..clean.len() - 1 {
        let mut changed = clean.clone();
        changed[at] ^= 1 << rng.u8(..8);
        fs::write(&file, changed).unwrap();
        assert!(read(directory.path()).is_err(), "byte {at}");
    }
}

#[test]
fn removed_repeated_and_moved_lines_show() {
    let (directory, file) = log_of_three();
    let clean = fs::read_to_string(&file).unwrap();
    let lines: Vec<&str> = clean.split_inclusive('\n').collect();
    for order in [&[0, 2][..], &[0, 1, 1, 2], &[1, 0, 2]] {
        fs::write(&file, order.iter().map(|&n| lines[n]).collect::<String>()).unwrap();
        assert!(matches!(read(directory.path()), Err(ReadError::Broken { .. })), "{order:?}");
        assert!(Writer::open(directory.path()).is_err());
    }
}

#[test]
fn entries_that_are_appended_together_continue_the_chain_or_fail_together() {
    let (directory, file) = log_of_three();
    let mut writer = Writer::open(directory.path()).unwrap();
    writer.append_all(vec![event("four"), event("five")]).unwrap();
    assert_eq!(writer.head().seq, 5);

    let moved = file.with_extension("moved");
    fs::rename(&file, &moved).unwrap();
    assert!(writer.append_all(vec![event("lost"), event("lost too")]).is_err());
    fs::rename(&moved, &file).unwrap();

    writer.append(event("six")).unwrap();
    assert_eq!(read(directory.path()).unwrap()[3..], ["four", "five", "six"].map(event));
}

#[test]
fn a_copy_saved_on_windows_still_verifies() {
    let (directory, file) = log_of_three();
    let clean = read(directory.path()).unwrap();
    let saved = fs::read_to_string(&file).unwrap().replace('\n', " \r\n\r\n");
    fs::write(&file, format!("\u{feff}{}", saved.trim_end())).unwrap();
    assert_eq!(read(directory.path()).unwrap(), clean);
}

#[test]
fn a_write_cut_off_at_any_byte_is_recovered_from() {
    let (directory, file) = log_of_three();
    let whole = fs::read(&file).unwrap();
    for length in 0..whole.len() {
        fs::write(&file, &whole[..length]).unwrap();
        let kept = read(directory.path()).unwrap();
        Writer::open(directory.path()).unwrap().append(event("next")).unwrap();
        let now = read(directory.path()).unwrap();
        assert!(now.starts_with(&kept) && now.ends_with(&[event("next")]), "{length}");
    }
}

#[test]
fn nuls_that_a_power_cut_left_at_the_end_are_recovered_from() {
    let (directory, file) = log_of_three();
    let whole = fs::read(&file).unwrap();
    let short_tails = (0..=whole.len()).step_by(7).map(|length| (length, 300));
    let at_line_ends = [(whole.len() - 1, 1), (whole.len(), 1), (whole.len(), 9 << 20)];
    for (length, nuls) in short_tails.chain(at_line_ends) {
        fs::write(&file, &whole[..length]).unwrap();
        let kept = read(directory.path()).unwrap();
        fs::write(&file, [&whole[..length], &vec![0; nuls]].concat()).unwrap();
        assert_eq!(read(directory.path()).unwrap(), kept, "{length}");
        Writer::open(directory.path()).unwrap();
        let now = read(directory.path()).unwrap();
        assert_eq!(now[..kept.len()], kept, "{length}");
        assert_eq!(now[kept.len()].event, Kind::Recovered, "{length}");
    }
}

#[test]
fn nuls_before_an_entry_are_a_fault() {
    let (directory, file) = log_of_three();
    let whole = fs::read(&file).unwrap();
    for nuls in [300, 9 << 20] {
        fs::write(&file, [&vec![0; nuls], &whole[..]].concat()).unwrap();
        assert!(Writer::open(directory.path()).is_err());
    }
}

#[test]
fn the_chain_runs_across_files_and_old_ones_can_be_archived() {
    let directory = TempDir::new().unwrap();
    let mut writer = Writer::open(directory.path()).unwrap();
    for _ in 0..9 {
        writer.append(event(&"x".repeat(2 << 20))).unwrap();
    }
    let paths = files(directory.path()).unwrap();
    assert_eq!((paths.len(), read(directory.path()).unwrap().len()), (2, 9));
    fs::remove_file(&paths[0]).unwrap();
    assert_eq!(Writer::open(directory.path()).unwrap().head(), writer.head());

    writer.append(event("recorded")).unwrap();
    fs::write(&paths[1], "").unwrap();
    assert!(writer.append(event("unrecorded")).is_err());
    fs::remove_file(&paths[1]).unwrap();
    assert!(writer.append(event("unrecorded")).is_err());
}
