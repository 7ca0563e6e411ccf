//! Who gets an answer, and how the browser is opened.

use std::os::unix::fs::PermissionsExt;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::support::dashboard::{address_of, start_command};
use crate::support::host::wasmfleet;
use crate::support::stage::plane;
use crate::support::{assert_contains, scratch, until};

/// The status code, and the whole answer.
async fn ask(server: &str, method: &str, path: &str, host: &str) -> (u16, String) {
    let (mut stream, mut answer) = (TcpStream::connect(server).await.unwrap(), String::new());
    stream.write_all(format!("{method} {path} HTTP/1.0\r\nHost: {host}\r\n\r\n").as_bytes()).await.unwrap();
    stream.read_to_string(&mut answer).await.unwrap();
    (answer.split(' ').nth(1).unwrap().parse().unwrap(), answer)
}

fn split(address: &str) -> (&str, &str) {
    let rest = address.trim().trim_start_matches("http://");
    rest.split_at(rest.find('/').unwrap())
}

#[tokio::test]
async fn only_loopback_with_the_token_and_its_own_host_is_answered_and_the_browsers_address_works_once() {
    let (kube, dir) = (plane().await, scratch("opener"));
    let (opener, opened) = (dir.join("xdg-open"), dir.join("opened"));
    std::fs::write(&opener, format!("#!/bin/sh\necho \"$1\" > '{}'\n", opened.display())).unwrap();
    std::fs::set_permissions(&opener, std::fs::Permissions::from_mode(0o755)).unwrap();
    let arguments = ["dashboard", "--kubeconfig", &kube.kubeconfig];
    let dashboard = start_command("dashboard-access", &arguments, &[("PATH", dir.to_str().unwrap())]);
    let address = address_of(&dashboard).await;
    let (server, root) = split(&address);
    let port = server.trim_start_matches("127.0.0.1:");

    let modules = async || ask(server, "GET", &format!("{root}modules"), server).await;
    let (code, page) = until("the Modules", modules, |(_, page)| page.contains("keeps-the-puppet")).await;
    assert_eq!(code, 200);
    assert_contains(&page, "content-security-policy: default-src 'none'");
    assert!(!page.contains(root.trim_matches('/')), "{page}");
    for (method, path, host, expected) in [
        ("GET", "/", server, 403),
        ("GET", "/modules", server, 403),
        ("GET", "/00000000000000000000000000000000/app.js", server, 403),
        ("GET", root, &format!("rebound.test:{port}"), 403),
        ("POST", root, server, 405),
        ("GET", &format!("{root}nothing"), server, 404),
    ] {
        assert_eq!(ask(server, method, path, host).await.0, expected, "{method} {path} {host}");
    }
    assert!(TcpStream::connect(format!("127.0.0.2:{port}")).await.is_err());

    let given =
        until("the opener", async || std::fs::read_to_string(&opened).unwrap_or_default(), |it| it.ends_with('\n'))
            .await;
    assert_ne!(split(&given).1, root);
    assert_contains(ask(server, "GET", split(&given).1, server).await.1, &format!("location: {root}\r\n"));
    assert_eq!(ask(server, "GET", split(&given).1, server).await.0, 403);
    let second = wasmfleet(&[&arguments[..], &["--no-open", "--port", port]].concat()).await;
    assert_contains(second.unwrap_err(), &format!("cannot listen on port {port}"));
}
