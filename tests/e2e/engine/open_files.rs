//! The host's limit on open files.

use tokio::net::TcpStream;

use crate::support::host::Host;
use crate::support::proxy::Proxy;
use crate::support::stage::plane;
use crate::support::until;

#[tokio::test]
async fn the_host_raises_its_soft_limit_to_the_hard_one() {
    let (words, flags) = ("ulimit -Sn 40 && ulimit -Hn 900 && exec", ["--module-selector=test=raised"]);
    let host = Host::start_under(words, "raised", &plane().await.host_kubeconfig, &flags).ready().await;
    let limits = std::fs::read_to_string(format!("/proc/{}/limits", host.process_id())).unwrap();
    let line = limits.lines().find_map(|line| line.strip_prefix("Max open files")).unwrap();
    assert_eq!(line.split_whitespace().collect::<Vec<_>>(), ["900", "900", "files"]);
}

#[tokio::test]
async fn a_host_that_runs_out_of_open_files_says_so_and_recovers() {
    let proxy = Proxy::to(&plane().await.host_kubeconfig).await;
    let flags = ["--module-selector=test=exhausted"];
    let host = Host::start_under("ulimit -n 40 && exec", "exhausted", &proxy.kubeconfig, &flags).ready().await;
    // Idle scrapes take up whatever the host closes.
    let mut scrapes = Vec::new();
    for _ in 0..100 {
        scrapes.push(TcpStream::connect(host.metrics.address).await.unwrap());
    }
    let cut_off = async || {
        proxy.cut("modules");
        proxy.cut("inquiries");
        host.log().lines().filter(|line| line.contains("ERROR") || line.contains("is down")).collect::<String>()
    };
    let said = until("the cause in the log", cut_off, |said| said.contains("open files")).await;
    assert!(said.contains("raise its hard limit from 40") && !said.contains("is down"), "{said}");

    let watches = proxy.count(|seen| seen.watches("modules"));
    drop(scrapes);
    // One may have got a descriptor before, and must not pass for the recovery.
    proxy.cut("modules");
    proxy.until_seen(watches + 1, |seen| seen.watches("modules")).await;
    host.ready().await;
}
