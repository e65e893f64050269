//! A flow's archive: one file for each run that has ended. No run can overwrite another run's file.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use rusqlite::{Connection, OptionalExtension, TransactionBehavior, params};

use super::{Resource, ResourceError, at, now, private_directory};

const MAX_PATH_BYTES: usize = 1000;
const DRAFT: &str = ".draft";

/// A trigger's values are part of it.
fn check(path: &str) -> Result<(), ResourceError> {
    let is_plain =
        |part: &str| !part.is_empty() && !part.starts_with('.') && !part.contains(char::is_control);
    if path.len() <= MAX_PATH_BYTES && path.split('/').all(is_plain) {
        Ok(())
    } else {
        Err(ResourceError::Path(format!("{path:.200}")))
    }
}

impl Resource {
    /// Writes a record, encrypted if the resource has recipients. The same `writer` may do it again.
    pub fn archive(
        &self,
        path: &str,
        record: &[u8],
        writer: &str,
        expires_ms: i64,
    ) -> Result<(), ResourceError> {
        check(path)?;
        let mut db = self.index()?;
        let file = self.directory.join(path);
        self.expire_records(&mut db)?;

        // Listed first, so that no crash leaves a record that would never expire.
        let claim = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let sql = "SELECT writer FROM records WHERE path = ?1";
        match claim.query_row(sql, [path], |row| row.get::<_, String>(0)).optional()? {
            Some(owner) if owner == writer => {}
            None if file.symlink_metadata().is_err() => {
                claim.execute(
                    "INSERT INTO records VALUES (?1, ?2, ?3)",
                    params![path, expires_ms, writer],
                )?;
            }
            _ => return Err(ResourceError::Taken(path.into())),
        }
        claim.commit()?;

        // The lock keeps others from the draft, and from removing the directory.
        let _lock = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let directory = file.parent().unwrap_or(&self.directory);
        let name = self.directory.join(DRAFT);
        private_directory(directory)?;
        let draft = File::options().write(true).create(true).truncate(true).mode(0o600).open(&name);
        let mut draft = draft.map_err(at(&name))?;
        let written = if self.recipients.is_empty() {
            draft.write_all(record)
        } else {
            let recipients = self.recipients.iter().map(|key| key as &dyn age::Recipient);
            age::Encryptor::with_recipients(recipients)?.wrap_output(&mut draft).and_then(
                |mut sealed| {
                    sealed.write_all(record)?;
                    sealed.finish().map(drop)
                },
            )
        };
        written
            .and_then(|()| draft.sync_all())
            .and_then(|()| fs::rename(&name, &file))
            .and_then(|()| File::open(directory)?.sync_all())
            .map_err(at(&file))
    }

    pub(super) fn expire_records(&self, db: &mut Connection) -> Result<usize, ResourceError> {
        let db = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let paths: Vec<String> = db
            .prepare("DELETE FROM records WHERE expires_ms <= ?1 RETURNING path")?
            .query_map([now()], |row| row.get(0))?
            .collect::<Result<_, _>>()?;
        for path in &paths {
            check(path)?;
        }
        // A crash may have left a record as the draft.
        for path in paths.iter().map(String::as_str).chain([DRAFT]) {
            let file = self.directory.join(path);
            // A record that was never written may have a name that no file can have, or a directory's.
            let is_absent = |kind| {
                matches!(
                    kind,
                    ErrorKind::NotFound
                        | ErrorKind::NotADirectory
                        | ErrorKind::IsADirectory
                        | ErrorKind::InvalidFilename
                )
            };
            match fs::remove_file(&file) {
                Err(cause) if !is_absent(cause.kind()) => return Err(at(&file)(cause)),
                _ => {}
            }
            // The parent directories go too, if they are empty, since their names may hold a
            // trigger's values.
            let parents =
                Path::new(path).ancestors().skip(1).filter(|up| !up.as_os_str().is_empty());
            _ = parents.map(|up| self.directory.join(up)).try_for_each(fs::remove_dir);
        }
        db.commit()?;
        Ok(paths.len())
    }
}
