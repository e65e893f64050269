use hyper::Request;

use super::*;

/// The head that the server would get, or the code of the refusal.
fn forwarded(
    target: &str,
    fields: &[(&str, &str)],
    protocol: Protocol,
) -> Result<Parts, &'static str> {
    let mut request = Request::get(target);
    for (name, value) in fields {
        request = request.header(*name, *value);
    }
    let (mut head, ()) = request.body(()).unwrap().into_parts();
    let host = HostName::parse("api.example.com").unwrap();
    let origin = Origin { host: &host, port: 8443, is_tls: true };
    let checked = check(&head, origin).map_err(|refusal| refusal.code())?;
    rewrite(&mut head, &checked, origin, protocol).unwrap();
    Ok(head)
}

#[test]
fn every_name_in_the_request_must_be_the_dialled_one() {
    let code = |target, host| forwarded(target, &[("host", host)], Protocol::Http2).err();
    for host in ["api.example.com", "API.example.com.:8443"] {
        assert_eq!(code("https://api.example.com:8443/", host), None, "{host}");
    }
    for host in
        ["example.com", "api.example.com:443", "api.example.com:", "a@api.example.com", "", "a b"]
    {
        assert_eq!(code("https://api.example.com/", host), Some("host_mismatch"), "{host}");
    }
    for target in ["https://example.com/", "http://api.example.com/", "https://a@api.example.com/"]
    {
        assert_eq!(code(target, "api.example.com"), Some("host_mismatch"), "{target}");
    }
}

#[test]
fn server_gets_one_spelling_of_the_host_and_no_header_about_the_steps_connection() {
    let fields = [
        ("host", "API.example.com"),
        ("connection", "host, x-private"),
        ("x-private", "1"),
        ("proxy-authorization", "a"),
        ("te", "gzip, trailers"),
        ("expect", "100-continue"),
    ];
    let head = forwarded("https://api.example.com?a=1#b", &fields, Protocol::Http1).unwrap();
    assert_eq!(head.uri, "/?a=1");
    assert_eq!([&head.headers["host"], &head.headers["te"]], ["api.example.com:8443", "trailers"]);
    assert_eq!(head.headers.len(), 2);

    let head = forwarded("/a%2Fb", &fields, Protocol::Http2).unwrap();
    assert_eq!(head.uri, "https://api.example.com:8443/a%2Fb");
    assert_eq!(head.headers.len(), 1);
}

#[test]
fn only_a_websocket_may_be_asked_for_and_no_override_in_any_spelling() {
    let code = |target, field| forwarded(target, &[field], Protocol::Http1).err();
    assert_eq!(code("/?method=PUT", ("upgrade", "WebSocket")), None);
    for field in
        [("upgrade", "h2c"), ("upgrade", "websocket, h2c"), ("x.http_method-override", "PUT")]
    {
        assert_eq!(code("/", field), Some("ambiguous_request"), "{field:?}");
    }
    for target in ["/?_METHOD=PUT", "/?a=1;%5Fmethod=PUT", "/?.method=PUT", "/?%24httpMethod=PUT"] {
        assert_eq!(code(target, ("accept", "*/*")), Some("ambiguous_request"), "{target}");
    }
}
