//! A flow's cache: results of a service's action, each kept until it expires.

use rusqlite::{Connection, OptionalExtension, TransactionBehavior, params};

use super::{Resource, ResourceError, now};

/// Past this, the entries that would expire first go early.
const MAX_BYTES: i64 = 256 << 20;
/// What an entry costs besides its value.
const OVERHEAD: i64 = 256;

pub(super) fn expire(db: &Connection) -> rusqlite::Result<usize> {
    db.execute("DELETE FROM cached WHERE expires_ms <= ?1", [now()])
}

impl Resource {
    /// An entry's bytes, as they are stored.
    pub fn recall(&self, key: &str) -> Result<Option<Vec<u8>>, ResourceError> {
        let db = self.index()?;
        expire(&db)?;
        let sql = "SELECT CAST(value AS BLOB) FROM cached WHERE key = ?1";
        Ok(db.query_row(sql, [key], |row| row.get(0)).optional()?)
    }

    pub fn remember(&self, key: &str, value: &str, ttl_sec: u32) -> Result<(), ResourceError> {
        let mut db = self.index()?;
        let db = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let expires = now() + i64::from(ttl_sec) * 1000;
        let bytes = value.len() as i64 + OVERHEAD;
        db.execute(
            "REPLACE INTO cached VALUES (?1, ?2, ?3, ?4)",
            params![key, expires, bytes, value],
        )?;
        trim(&db, MAX_BYTES)?;
        Ok(db.commit()?)
    }
}

fn trim(db: &Connection, most: i64) -> rusqlite::Result<usize> {
    // The sum below reads every entry. An entry's two copies of its key take half of `OVERHEAD` in
    // the file, so a file of half the limit cannot hold too much.
    let size = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size";
    if db.query_row(size, [], |row| row.get::<_, i64>(0))? <= most / 2 {
        return Ok(0);
    }
    db.execute(
        "DELETE FROM cached WHERE rowid IN (SELECT id FROM (
             SELECT rowid AS id, sum(bytes) OVER (ORDER BY expires_ms DESC ROWS UNBOUNDED PRECEDING) AS kept
             FROM cached
         ) WHERE kept > ?1)",
        [most],
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_cache_drops_what_would_expire_first() {
        let directory = tempfile::tempdir().unwrap();
        let (retention_policies, recipients) = Default::default();
        let cache = Resource { directory: directory.path().into(), retention_policies, recipients };
        for (key, ttl) in [("middle", 200), ("first", 100), ("last", 300)] {
            cache.remember(key, "1", ttl).unwrap();
        }
        trim(&cache.index().unwrap(), 2 * (OVERHEAD + 1)).unwrap();
        let kept = ["first", "middle", "last"].map(|key| cache.recall(key).unwrap().is_some());
        assert_eq!(kept, [false, true, true]);
    }
}
