//! The container image: what it holds, how it is pushed, and the chart's Pods running from it.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};
use tokio::sync::OnceCell;
use wasmfleet_local::{ControlPlane, Options, Port};

use crate::support::host::{Host, file, tool};
use crate::support::kube::{CONFIG_MAP, DEPLOYMENT, Kube, MEMBER, MODULE, NAMESPACE, PLACEMENT, POD};
use crate::support::kubelet::{self, Container};
use crate::support::registry::{Front, Registry};
use crate::support::{assert_contains, assert_has, binary, guest, items, repository, scratch, tools, until};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const BINARY: &str = "/usr/local/bin/wasmfleet";
const ROOTS: &str = "/etc/ssl/certs/ca-certificates.crt";

/// Built once, and pushed as the guide says.
struct Image {
    dist: PathBuf,
    registry: Registry,
    reference: String,
}

impl Image {
    async fn shared() -> &'static Self {
        static IMAGE: OnceCell<Image> = OnceCell::const_new();
        let start = async || {
            let (dist, registry) = (scratch("image/dist"), Registry::start("image").await);
            tool("strip", &["-o", text(&dist.join("wasmfleet")), text(&binary())]).await.unwrap();
            build("022", &dist.join("wasmfleet"), &dist).await.unwrap();
            follow_guide("crane push", &registry).await;
            Self { dist, reference: registry.reference(&format!("wasmfleet:{VERSION}")), registry }
        };
        IMAGE.get_or_init(start).await
    }

    fn digest(&self) -> String {
        read_json(self.dist.join("image/index.json"))["manifests"][0]["digest"].as_str().unwrap().into()
    }
}

async fn build(umask: &str, binary: &Path, dist: &Path) -> Result<String, String> {
    let (script, shell) =
        (repository().join("scripts/build_image.py"), format!("umask {umask}; exec python3 -B \"$@\""));
    let mut command = tokio::process::Command::new("sh");
    let output = command.args(["-c", &shell, "sh"]).args([&script, binary, dist]).output().await.unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

/// Runs the guide's command that begins so, with this registry for the example's.
async fn follow_guide(beginning: &str, registry: &Registry) {
    let guide = fs::read_to_string(repository().join("docs/guides/image.md")).unwrap();
    let line = guide.lines().find(|line| line.starts_with(beginning)).unwrap();
    assert_contains(line, "registry.example.com/");
    let line = line.replace("registry.example.com", &registry.address);
    let plain = [("oras cp", "--to-plain-http"), ("oras attach", "--plain-http")];
    let plain = plain.iter().find(|(command, _)| *command == beginning).map_or("", |(_, flag)| flag);
    tool("sh", &["-c", &format!("cd \"$0\" && {line} {plain}"), text(&scratch("image"))]).await.unwrap();
}

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

fn read_json(path: PathBuf) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

/// Each entry's type, mode and path.
async fn listing(root: &Path) -> BTreeSet<String> {
    tool("find", &[text(root), "-mindepth", "1", "-printf", "%y %m /%P\n"])
        .await
        .unwrap()
        .lines()
        .map(Into::into)
        .collect()
}

#[tokio::test]
async fn the_guides_commands_push_the_image_and_its_sbom() {
    let image = Image::shared().await;
    assert_eq!(tool("crane", &["digest", &image.reference]).await.unwrap().trim(), image.digest());
    tool("crane", &["validate", "--remote", &image.reference]).await.unwrap();
    tool("crane", &["validate", "--tarball", text(&image.dist.join("image.tar"))]).await.unwrap();

    let other = Registry::start("image-by-oras").await;
    let reference = other.reference(&format!("wasmfleet:{VERSION}"));
    follow_guide("oras cp", &other).await;
    assert_eq!(tool("crane", &["digest", &reference]).await.unwrap().trim(), image.digest());
    follow_guide("oras attach", &other).await;
    assert_contains(tool("oras", &["discover", "--plain-http", &reference]).await.unwrap(), "cyclonedx");
}

#[tokio::test]
async fn the_same_binary_gives_the_same_image_elsewhere_and_later() {
    let (image, elsewhere) = (Image::shared().await, scratch("image/elsewhere"));
    fs::copy(image.dist.join("wasmfleet"), elsewhere.join("renamed")).unwrap();
    // What an earlier build left must not get in.
    fs::write(scratch("image/elsewhere/image-root").join("stale"), "").unwrap();
    assert_contains(build("077", &elsewhere.join("renamed"), &elsewhere).await.unwrap(), &image.digest());
    tool("cmp", &[text(&image.dist.join("image.tar")), text(&elsewhere.join("image.tar"))]).await.unwrap();
    assert_eq!(listing(&elsewhere.join("image-root")).await, listing(&image.dist.join("image-root")).await);

    assert_contains(build("022", &elsewhere.join("absent"), &elsewhere).await.unwrap_err(), "error: there is no");
}

/// Under bubblewrap the container's user owns the files, so running it cannot show this.
#[tokio::test]
async fn root_owns_every_file_and_others_can_only_read() {
    let image = Image::shared().await;
    let blob = |digest: &str| image.dist.join("image/blobs").join(digest.replace(':', "/"));
    let mut entries = String::new();
    for layer in items(&read_json(blob(&image.digest()))["layers"]) {
        let layer = blob(layer["digest"].as_str().unwrap());
        entries += &tool("tar", &["--numeric-owner", "-tvzf", text(&layer)]).await.unwrap();
    }
    assert_contains(&entries, ".cwasm");
    for entry in entries.lines().filter(|entry| !entry.ends_with(" tmp/")) {
        let allowed = ["drwxr-xr-x 0/0 ", "-rwxr-xr-x 0/0 ", "-rw-r--r-- 0/0 "];
        assert!(allowed.iter().any(|beginning| entry.starts_with(beginning)), "{entry}");
    }
}

#[tokio::test]
async fn the_sbom_lists_what_is_linked_and_no_more() {
    let image = Image::shared().await;
    let root = Container::pull("sbom", &image.reference).await.root;
    let inside = |path: &str| root.join(path.trim_start_matches('/'));
    let sbom = read_json(inside("/usr/share/doc/wasmfleet/sbom.cdx.json"));
    assert_eq!(sbom, read_json(image.dist.join("image.cdx.json")));
    assert_has(&sbom, json!({"bomFormat": "CycloneDX", "metadata": {"component": {"version": VERSION}}}));
    assert!(!sbom.to_string().contains("://"), "it names a server");
    let parts: Vec<_> = items(&sbom["components"]).iter().chain([&sbom["metadata"]["component"]]).collect();
    let field = |part: &Value, name: &str| part[name].as_str().unwrap_or_default().to_owned();

    // Panic messages name their source files, in the host and in the modules that it embeds.
    let pattern = "registry/src/[[:alnum:]._:-]+/[[:alnum:]._+-]+/src/";
    let paths = tool("env", &["LC_ALL=C", "grep", "-aoE", pattern, text(&inside(BINARY))]).await.unwrap();
    let linked: BTreeSet<_> = paths.lines().map(|path| path.split('/').nth(3).unwrap().to_owned()).collect();
    let listed = parts.iter().map(|part| format!("{}-{}", field(part, "name"), field(part, "version"))).collect();
    assert!(linked.len() > 100, "{linked:?}");
    assert_eq!(linked.difference(&listed).collect::<Vec<_>>(), [""; 0]);

    let named = |name: &str| parts.iter().find(|part| part["name"] == name);
    let lock = fs::read_to_string(repository().join("Cargo.lock")).unwrap();
    for unlinked in ["serde_derive", "cc", "windows-sys", "puppet", "e2e"] {
        assert_contains(&lock, &format!("name = \"{unlinked}\""));
        assert_eq!(named(unlinked), None);
    }
    let needs = |name: &str| {
        let entry = items(&sbom["dependencies"]).iter().find(|entry| entry["ref"] == named(name).unwrap()["bom-ref"]);
        entry.unwrap()["dependsOn"].to_string()
    };
    for module in std::env::var("WASMFLEET_BUILTINS").unwrap().split_whitespace() {
        assert_contains(needs("wasmfleet"), &format!("/{module}@"));
        assert_contains(needs(module), "/wasmfleet-sdk@");
    }
    assert_contains(needs("wasmfleet-sdk"), "pkg:cargo/wit-bindgen@");

    let notices = fs::read_to_string(inside("/usr/share/doc/wasmfleet/THIRD-PARTY")).unwrap();
    assert_contains(&notices, "LLVM Exceptions to the Apache 2.0 License");
    for part in parts.iter().filter(|part| field(part, "purl").starts_with("pkg:cargo/")) {
        let licence = part["licenses"][0]["expression"].as_str().unwrap();
        assert_contains(&notices, &format!("{} {}: {licence}\n", field(part, "name"), field(part, "version")));
        assert!(lock.contains(part["hashes"][0]["content"].as_str().unwrap()), "{part}");
    }

    let mut accounted = BTreeSet::new();
    for file in parts.iter().flat_map(|part| items(&part["components"])) {
        let digest = Sha256::digest(fs::read(inside(&field(file, "name"))).unwrap());
        assert_eq!(file["hashes"][0]["content"], format!("{digest:x}"), "{file}");
        accounted.insert(field(file, "name"));
    }
    let entries = listing(&root).await;
    let programs = entries.iter().filter_map(|entry| entry.strip_prefix("f 755 "));
    assert_eq!(accounted, programs.chain([ROOTS]).map(Into::into).collect());
}

#[tokio::test]
async fn the_containerfile_ends_with_the_same_files_and_settings() {
    let image = Image::shared().await;
    let container = Container::pull("containerfile", &image.reference).await;
    let recipe = fs::read_to_string(repository().join("deploy/Containerfile")).unwrap();
    let (building, last) = recipe.split_once("\nFROM scratch\n").unwrap();
    let given = |word: &'static str| last.lines().filter_map(move |line| line.strip_prefix(word)?.strip_prefix(' '));
    let label = |label: &str| label.split_once('=').map(|(key, value)| (key.to_owned(), json!(value))).unwrap();
    let settings = json!({
        "Env": given("ENV").collect::<Vec<_>>(),
        "Labels": given("LABEL").map(label).collect::<Map<_, _>>(),
        "User": given("USER").next(),
        "Entrypoint": serde_json::from_str::<Value>(given("ENTRYPOINT").next().unwrap()).unwrap(),
    });
    assert_eq!(settings, container.config);
    assert_has(&settings, json!({"User": "65532:65532", "Entrypoint": [BINARY]}));

    assert_contains(building, "WORKDIR /src\nCOPY . .\nRUN make image\n");
    let copied = given("COPY --from=build").next().unwrap();
    let copied = image.dist.join(copied.strip_prefix("/src/dist/").unwrap().strip_suffix(" /").unwrap());
    tool("diff", &["--recursive", text(&copied), text(&container.root)]).await.unwrap();
    assert_eq!(listing(&copied).await, listing(&container.root).await);
}

#[tokio::test]
async fn inside_the_image_names_resolve_and_its_roots_are_the_ones_trusted() {
    let image = Image::shared().await;
    let mut container = Container::pull("names-and-roots", &image.reference).await;
    // A name that nothing but this file could resolve. The registry's own refusal shows that it was reached.
    container.mount_file("/etc/hosts", "127.0.0.1 registry.test\n");
    let named = image.registry.address.replace("127.0.0.1", "registry.test");
    let absent = container.run(&["inspect", &format!("oci://{named}/absent:1"), "--allow-plain-http", &named]).await;
    assert_contains(absent.unwrap_err(), "the registry has no such tag");

    let roots = fs::read_to_string(container.root.join(&ROOTS[1..])).unwrap();
    assert!(roots.matches("BEGIN CERTIFICATE").count() > 100);
    let front = Front::of(&image.registry, "image").await;
    let inspect = ["inspect", &format!("oci://{}/absent:1", front.address)];
    assert_contains(container.run(&inspect).await.unwrap_err(), "certificate");
    container.mount_file(ROOTS, roots + &fs::read_to_string(&front.ca_file).unwrap());
    assert_contains(container.run(&inspect).await.unwrap_err(), "asks for credentials");
}

const HOME: &str = "wasmfleet-system";

/// A control plane whose only host is the chart's Pod.
struct Cluster {
    kube: Kube,
    plane: ControlPlane,
}

impl Cluster {
    async fn start(name: &str, index: u8) -> Self {
        let (tools, options) = (tools().await, Options { index, ..Options::default() });
        let mut plane = ControlPlane::start(&tools, &scratch("planes"), name, options).await.unwrap();
        plane.start_controllers(&tools).unwrap();
        let kube = Kube::of(&plane).await;
        let restricted = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
        kube.create(NAMESPACE, HOME, restricted).await;
        Self { kube, plane }
    }

    /// Installs the chart, and runs the Pod that comes of it.
    async fn install(&self, image: &Image, settings: &str) -> Host {
        let (probes, metrics, name) = (Port::reserve().unwrap(), Port::reserve().unwrap(), &self.plane.name);
        // The Pod is on the machine's network. So there is one, on loopback, and no policy opens its webhook's port.
        let values = json!({
            "image": {"repository": image.registry.reference("wasmfleet")},
            "replicas": 1,
            "modules": {"fleet-admission": {"enabled": false}},
            "extraEnv": [{"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}],
            "extraArgs": [
                format!("--health-probe-bind-address=$(POD_IP):{}", probes.address.port()),
                format!("--metrics-bind-address=$(POD_IP):{}", metrics.address.port()),
            ],
        });
        let (chart, values) = (repository().join("deploy/chart"), file(&format!("{name}.json"), values.to_string()));
        let target = ["--kubeconfig", &self.kube.kubeconfig, "--namespace", HOME];
        let install = ["install", "wasmfleet", text(&chart), "--values", &values, "--set", settings];
        tool("helm", &[&install[..], &target].concat()).await.unwrap();

        let pod =
            until("the Pod", async || self.kube.list(POD, Some(HOME)).await, |pods| !pods.is_empty()).await.remove(0);
        let mut command = kubelet::command_for(&self.kube, &self.plane.server(), &pod).await;
        let host = Host::through(name, &mut command, probes, metrics).ready().await;
        for probe in ["startupProbe", "livenessProbe", "readinessProbe"] {
            let path = pod["spec"]["containers"][0][probe]["httpGet"]["path"].as_str().unwrap();
            assert_eq!(host.probe(path).await.0, 200, "{probe}");
        }
        for module in self.kube.list(MODULE, None).await {
            self.kube.until_condition(MODULE, module["metadata"]["name"].as_str().unwrap(), "Ready=True").await;
        }
        host
    }
}

async fn compilations(host: &Host) -> Option<f64> {
    host.metric("wasmfleet_compilations_total", "").await
}

/// From outside, by what the kernel says of the process. Returns its root.
fn assert_confined(host: &Host) -> PathBuf {
    let process = Path::new("/proc").join(kubelet::first_process(host));
    let read = |name| fs::read_to_string(process.join(name)).unwrap();
    assert!(read("cmdline").starts_with(&format!("{BINARY}\0run\0")));
    assert_eq!(read("uid_map").split_whitespace().next(), Some("65532"));
    assert_contains(read("status"), "CapEff:\t0000000000000000");
    assert!(!read("environ").contains("WASMFLEET_CACHE"));
    let root = process.join("root");
    assert_eq!(fs::write(root.join("tmp/file"), "").unwrap_err().kind(), std::io::ErrorKind::ReadOnlyFilesystem);
    for outside in [Path::new("/bin/sh"), repository()] {
        assert!(!root.join(outside.strip_prefix("/").unwrap()).exists(), "{outside:?}");
    }
    root
}

#[tokio::test]
async fn the_charts_pods_carry_a_placement_from_the_image_and_compile_only_what_is_uploaded() {
    let image = Image::shared().await;
    let (hub, member) = tokio::join!(Cluster::start("image-hub", 0), Cluster::start("image-member", 1));
    let hub_host = hub.install(image, "role=hub").await;
    hub.kube.wasmfleet(&["join", "eu-1", "--member-kubeconfig", &member.kube.kubeconfig]).await.unwrap();
    let member_host = member.install(image, "role=member,member.name=eu-1").await;
    hub.kube.until_condition(MEMBER, "eu-1", "Joined=True").await;

    hub.kube.apply_samples(&["guestbook.yaml", "placement.yaml"]).await;
    hub.kube.until_condition(PLACEMENT, "guestbook", "Applied=True").await;
    let placed = member.kube.list(DEPLOYMENT, Some("guestbook")).await.len();
    assert!(placed > 0 && placed == hub.kube.list(DEPLOYMENT, Some("guestbook")).await.len());
    assert_eq!((compilations(&hub_host).await, compilations(&member_host).await), (Some(0.0), Some(0.0)));

    // On the member, whose host may already write ConfigMaps.
    let project = scratch("image/copier");
    fs::copy(guest("rust-controller"), project.join("module.wasm")).unwrap();
    fs::copy(repository().join("guests/examples/rust-controller/module.yaml"), project.join("module.yaml")).unwrap();
    member.kube.wasmfleet(&["deploy", text(&project.join("module.wasm")), "--yes"]).await.unwrap();
    let source = json!({"metadata": {"labels": {"example.wasmfleet.dev/copy": ""}}, "data": {"a": "b"}});
    member.kube.create(CONFIG_MAP, "default/source", source).await;
    member.kube.until(CONFIG_MAP, "default/source-copy", json!({"data": {"a": "b"}})).await;
    assert_eq!(compilations(&member_host).await, Some(1.0));
    assert_eq!(fs::read_dir(assert_confined(&member_host).join("var/cache/wasmfleet/compiled")).unwrap().count(), 1);
    assert_confined(&hub_host);

    tokio::join!(kubelet::stop(hub_host), kubelet::stop(member_host));
}
