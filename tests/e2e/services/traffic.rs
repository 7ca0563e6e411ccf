//! A request through a real kube-proxy. Every packet stays in network namespaces of the test's own.

use std::process::Command;

use serde_json::json;
use wasmfleet_local::Process;

use crate::support::credentials::Credentials;
use crate::support::host::tool;
use crate::support::kube::*;
use crate::support::mesh::Mesh;
use crate::support::{scratch, until};

const CONSUMER_ADDRESS: &str = "10.1.0.254";
const ENDPOINT: &str = "10.1.0.1";
const NEW_NETWORK: [&str; 3] = ["--user", "--map-root-user", "--net"];

fn spawn(name: &str, program: &str, arguments: &[&str]) -> Process {
    let log = scratch("traffic").join(format!("{name}.log"));
    Process::spawn(name, Command::new(program).args(arguments).current_dir(scratch("traffic")), &log).unwrap()
}

/// A network namespace, which lasts as long as this process.
struct Network(Process);

impl Network {
    /// The process must end by running `sleep`, which it does once it is in its new namespace.
    async fn of(process: Process) -> Self {
        let program = async || std::fs::read_to_string(format!("/proc/{}/comm", process.id())).unwrap();
        until("a network namespace", program, |program| program == "sleep\n").await;
        Self(process)
    }

    fn entry(&self) -> Vec<String> {
        ["--preserve-credentials", "--user", "--net", "--target", &self.0.id().to_string()].map(String::from).into()
    }

    fn spawn(&self, name: &str, command: &[&str]) -> Process {
        let entry = self.entry();
        spawn(name, "nsenter", &[&entry.iter().map(String::as_str).collect::<Vec<_>>(), command].concat())
    }

    async fn run(&self, command: &str) -> Result<String, String> {
        let entry = self.entry();
        tool("nsenter", &entry.iter().map(String::as_str).chain(command.split(' ')).collect::<Vec<_>>()).await
    }
}

#[tokio::test]
async fn a_request_to_a_consumers_cluster_ip_reaches_a_providers_endpoint() {
    let probe = "ip link add name one type veth peer name other && nft add table ip probe";
    let probe = [&NEW_NETWORK[..], &["sh", "-c", probe]].concat();
    for program in ["ip", "nft", "socat", "kube-proxy"] {
        assert!(tool("sh", &["-c", &format!("command -v {program}")]).await.is_ok(), "{program} is not installed");
    }
    if let Err(cause) = tool("env", &[&["LC_ALL=C", "unshare"], &probe[..]].concat()).await {
        panic!("this machine allows no network namespace with nftables, so run make with SKIP=traffic: {cause}");
    }
    let mesh = Mesh::shared("traffic").await;
    let member = &mesh.members[1];
    mesh.share_one().await;
    let address = member.until(SERVICE, &mesh.key, json!({})).await["spec"]["clusterIP"].take();

    let consumer =
        Network::of(spawn("consumer", "unshare", &[&NEW_NETWORK[..], &["sleep", "infinity"]].concat())).await;
    let provider = Network::of(consumer.spawn("provider", &["unshare", "--net", "sleep", "infinity"])).await;
    for (network, command) in [
        (&consumer, format!("link add name out type veth peer name in netns {}", provider.0.id())),
        (&consumer, format!("address add {CONSUMER_ADDRESS}/24 dev out")),
        (&provider, format!("address add {ENDPOINT}/24 dev in")),
        (&consumer, "link set lo up".into()),
        (&consumer, "link set dev out up".into()),
        (&provider, "link set dev in up".into()),
        (&consumer, format!("route add default via {ENDPOINT}")),
    ] {
        network.run(&format!("ip {command}")).await.unwrap();
    }
    let _pod = provider.spawn("pod", &["socat", "-U", "TCP-LISTEN:80,fork,reuseaddr", "EXEC:echo from the provider"]);
    let request = format!("socat -u TCP:{}:80,connect-timeout=1 STDOUT", address.as_str().unwrap());
    assert!(consumer.run(&request).await.is_err(), "the cluster IP leads somewhere without kube-proxy");

    // The API server is on the machine's loopback, so a socket file carries kube-proxy's requests out to it.
    let server = Credentials::of(member).server.replace("https://", "");
    let _outside = spawn("outside", "socat", &["UNIX-LISTEN:api.socket,fork", &format!("TCP:{server}")]);
    let listen = format!("TCP-LISTEN:{},bind=127.0.0.1,fork", server.rsplit(':').next().unwrap());
    let _inside = consumer.spawn("inside", &["socat", &listen, "UNIX-CONNECT:api.socket"]);
    member
        .create(
            NODE,
            "traffic",
            json!({"status": {"addresses": [{"type": "InternalIP", "address": CONSUMER_ADDRESS}]}}),
        )
        .await;
    let flags = [
        "kube-proxy",
        &format!("--kubeconfig={}", member.kubeconfig),
        "--hostname-override=traffic",
        "--proxy-mode=nftables",
        "--oom-score-adj=0",
        // Other values would be written to settings of the whole machine.
        "--conntrack-max-per-core=0",
        "--conntrack-tcp-timeout-established=0",
        "--conntrack-tcp-timeout-close-wait=0",
    ];
    let proxy = consumer.spawn("kube-proxy", &flags);
    let answer = async || (consumer.run(&request).await, proxy.log_tail());
    until("the provider's answer", answer, |(answer, _)| answer.as_deref() == Ok("from the provider\n"))
        .await
        .0
        .unwrap();
    member.delete(NODE, "traffic").await;
}
