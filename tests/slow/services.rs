//! Real PostgreSQL and Redis as services, with the recipes of `docs/services.md`.

use sandstep_testkit::Image;
use serde_json::{Value, json};

use crate::site::{Site, assert_mentions};
use crate::step::Step;

/// The first JSON under this heading of the page, with `image` in place of each image that it names.
fn recipe(heading: &str, image: &str) -> Step {
    let page = include_str!("../../docs/services.md");
    let section = page.split_once(&format!("### {heading}\n")).expect("the heading").1;
    let json = section.split("```").nth(1).and_then(|block| block.strip_prefix("json"));
    let fields: Value = serde_json::from_str(json.expect("a block of JSON")).expect("JSON");
    let fields = fields.as_object().expect("an object").iter();
    let mut step =
        fields.fold(Step::shell(""), |step, (name, value)| step.with(name, value.clone()));
    step.body["services"][0]["image"] = image.into();
    step.image(image)
}

#[test]
fn postgres_makes_its_database_and_answers_the_first_query_of_a_step() {
    let site = Site::start();
    let step = recipe("PostgreSQL", &Image::postgres().build("postgres"));
    site.passes(&step);

    let script = "psql $DATABASE_URL -qAt -c 'CREATE TABLE numbers AS SELECT generate_series(1, 500000) n' \
                  -c 'SELECT count(*) FROM numbers a JOIN numbers b USING (n)'; \
                  pgbench -qi $DATABASE_URL 2>/dev/null; pgbench -c 20 -t 10 $DATABASE_URL 2>&1 | grep -o 200/200";
    assert_eq!(site.printed(&step.clone().with("command", script)), "500000\n200/200");

    let mut without_password = step;
    without_password.body["services"][0]["env"] = json!({});
    assert_mentions(&site.failure(&without_password), "POSTGRES_PASSWORD is not set");
    site.runner.assert_nothing_left();
}

#[test]
fn redis_takes_commands_saves_its_data_and_fails_the_step_if_it_is_shut_down() {
    let site = Site::start();
    let step = recipe("Redis", &Image::redis().build("redis"));
    site.passes(&step);

    let script = "for command in 'incr visits' save 'config get dir'; do redis-cli -u $REDIS_URL $command; done";
    for _ in 0..2 {
        assert_eq!(site.printed(&step.clone().with("command", script)), "1\nOK\ndir\n/data");
    }
    let summary =
        site.failure(&step.with("command", "redis-cli -u $REDIS_URL shutdown; sleep 100"));
    assert_mentions(&summary, "bye bye");
}
