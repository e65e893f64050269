//! Clients that send no server name. A server gives them its default site, which may be another's.

use std::fs;

use sandstep_testkit::Image;
use sandstep_testkit::git::Authority;
use sandstep_testkit::net::{Web, isolated, redis_over_tls};

use super::clients::node_image;
use super::world::{GOOD, World, egress_step};
use crate::site::{Setup, assert_mentions};

fn world(authority: &Authority) -> World {
    let setup = Setup::new().team("egress = ['good.example.com:6380']\nca_file = 'ca.pem'");
    let certificate = fs::read(authority.ca_file()).expect("read the authority");
    World::start_with(setup, |launch| launch.file("ca.pem", certificate))
}

fn allow_the_address(world: &mut World) {
    world.site.reload("egress = [", &format!("egress = ['{GOOD}:6380', "));
}

#[test]
fn node_is_told_to_name_the_server_and_need_not_where_its_address_is_allowed() {
    isolated(|| {
        let authority = Authority::generate();
        let mut world = world(&authority);
        let web = Web::https_under(&format!("{GOOD}:6380"), &authority);
        let image = node_image().build("node");
        let connect = |options: &str| {
            let script = format!(
                r#"node -e "
                    const socket = tls.connect({{host: 'good.example.com', port: 6380, {options}}});
                    socket.write('GET / HTTP/1.1\r\nHost: it\r\nConnection: close\r\n\r\n');
                    socket.pipe(process.stdout)""#
            );
            egress_step(&script).image(&image)
        };

        let told = world.site.run(&connect("")).error("STEP_FAILED");
        assert_mentions(&told, "servername in Node's tls.connect");
        assert_mentions(&told, "add \"ADDRESS:6380\" to the team's egress");
        assert_eq!(web.server.connections_with_data(), 0);
        let named = world.run_step(&connect("servername: 'good.example.com'"));
        assert_mentions(&named.printed, "hello it");

        allow_the_address(&mut world);
        let nameless = world.run_step(&connect(""));
        assert_mentions(&nameless.printed, "hello it");
        assert_eq!(nameless.reached(), ["good.example.com:6380"]);
        let other = world.site.run(&connect("servername: 'neighbour.example.com'"));
        assert_mentions(&other.error("STEP_FAILED"), "name_mismatch");
    });
}

#[test]
fn redis_cli_is_told_to_name_the_server_and_need_not_where_its_address_is_allowed() {
    isolated(|| {
        let authority = Authority::generate();
        let mut world = world(&authority);
        let redis = redis_over_tls(&format!("{GOOD}:6380"), &authority);
        let image = Image::busybox().program("redis-cli").build("redis");
        let ping = |flags: &str| {
            let tls = "--tls --cacert $SSL_CERT_FILE";
            egress_step(&format!("redis-cli {tls} -h good.example.com -p 6380 {flags} PING"))
                .image(&image)
        };

        assert_mentions(&world.site.run(&ping("")).error("STEP_FAILED"), "--sni in redis-cli");
        assert_eq!(redis.connections_with_data(), 0);
        assert_eq!(world.run_step(&ping("--sni good.example.com")).printed, "PONG");
        allow_the_address(&mut world);
        assert_eq!(world.run_step(&ping("")).printed, "PONG");
    });
}
