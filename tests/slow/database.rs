//! A migration against PostgreSQL, over TLS and with a password.

use sandstep_testkit::Postgres;
use sandstep_testkit::net::isolated;

use crate::company::{Company, DATABASE};
use crate::images::PSQL;
use crate::site::{assert_mentions, text};

const MIGRATIONS: [(&str, &str); 2] = [
    ("migrations/1.sql", "CREATE TABLE IF NOT EXISTS pages (title text);\n"),
    ("migrations/2.sql", "INSERT INTO pages VALUES ('Home');\n"),
];

#[test]
fn migration_is_applied_whole_or_not_at_all() {
    isolated(|| {
        let company = Company::start("postgres:17-alpine", &PSQL, &MIGRATIONS);
        let database = Postgres::serve(&format!("{DATABASE}:5432"));
        let answer = company.recipe("A database migration").passed();
        assert_eq!(database.query("SELECT title FROM pages"), "Home");
        let reached = &answer["egress"]["reached"][0];
        assert_eq!((text(&reached["host"]), &reached["port"]), ("db.example.com", &5432.into()));

        company.site.remote.commit("main", &[("migrations/3.sql", "DROP TABLE absent;\n")]);
        let answer = company.recipe("A database migration").failed();
        assert_mentions(text(&answer["summary"]), "table \"absent\" does not exist");
        assert_eq!(database.query("SELECT title FROM pages"), "Home");
    });
}

#[test]
fn database_on_another_port_needs_its_own_entry() {
    isolated(|| {
        let mut company = Company::start("postgres:17-alpine", &PSQL, &MIGRATIONS);
        let _database = Postgres::serve(&format!("{DATABASE}:5433"));
        let step = company.step("psql -h db.example.com -p 5433 -U app -c 'SELECT 1'");
        let step = step.with("secrets", vec!["PGPASSWORD"]);
        let summary = company.site.fails(&step)["summary"].to_string();
        assert_mentions(&summary, "egress was refused to db.example.com port 5433");
        company.site.reload(":5432", ":5433");
        company.site.passes(&step);
    });
}
