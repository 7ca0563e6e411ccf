//! A kubelet's part, for a Pod with one container: it pulls the image and runs it under bubblewrap.
//!
//! The container shares the machine's network and sees nothing else of it. Whatever else a Pod may ask for panics.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::host::{Host, tool};
use super::kube::{CONFIG_MAP, Kube, SECRET};
use super::{TIMEOUT, items, scratch};

/// An unpacked image, and what to run it with.
pub struct Container {
    pub root: PathBuf,
    pub config: Value,
    dir: PathBuf,
    user: (String, String),
    hostname: String,
    environment: BTreeMap<String, String>,
    /// By their paths inside: the source, and whether it can be written.
    mounts: BTreeMap<String, (PathBuf, bool)>,
}

impl Container {
    pub async fn pull(name: &str, image: &str) -> Self {
        assert!(image.starts_with("127.0.0.1:"), "{image} is not in a registry of the tests");
        let dir = scratch("containers").join(name);
        let (root, archive) = (dir.join("root"), dir.join("root.tar"));
        fs::create_dir_all(&root).unwrap();
        tool("crane", &["export", image, archive.to_str().unwrap()]).await.unwrap();
        tool("tar", &["-xpf", archive.to_str().unwrap(), "-C", root.to_str().unwrap()]).await.unwrap();
        fs::remove_file(archive).unwrap();

        let stored: Value = serde_json::from_str(&tool("crane", &["config", image]).await.unwrap()).unwrap();
        let config = stored["config"].clone();
        let split = |pair: &Value, at| text(pair).split_once(at).map(|(a, b)| (a.to_owned(), b.to_owned())).unwrap();
        let environment = items(&config["Env"]).iter().map(|entry| split(entry, '=')).collect();
        let user = split(&config["User"], ':');
        Self { root, config, dir, user, hostname: name.into(), environment, mounts: BTreeMap::new() }
    }

    /// Lays a read-only file over the image's.
    pub fn mount_file(&mut self, path: &str, contents: impl AsRef<[u8]>) {
        let source = self.dir.join(path.replace('/', "_"));
        fs::write(&source, contents).unwrap();
        self.mounts.insert(path.into(), (source, false));
    }

    /// Runs the entrypoint to its end. Its stdout if it succeeds, and otherwise its stderr.
    pub async fn run(&self, arguments: &[&str]) -> Result<String, String> {
        let sandbox = self.sandbox();
        let (sandbox, entrypoint) = (sandbox.iter().map(String::as_str), items(&self.config["Entrypoint"]).iter());
        tool("bwrap", &sandbox.chain(entrypoint.map(text)).chain(arguments.iter().copied()).collect::<Vec<_>>()).await
    }

    /// bubblewrap's flags. The root becomes read-only last, once the mount points have been made in it.
    fn sandbox(&self) -> Vec<String> {
        let mut flags = vec!["--unshare-all", "--share-net", "--unshare-user", "--as-pid-1", "--die-with-parent"];
        flags.extend(["--new-session", "--cap-drop", "ALL", "--uid", &self.user.0, "--gid", &self.user.1]);
        flags.extend(["--hostname", &self.hostname, "--clearenv", "--chdir", "/"]);
        flags.extend(["--bind", self.root.to_str().unwrap(), "/", "--proc", "/proc", "--dev", "/dev"]);
        for (name, value) in &self.environment {
            flags.extend(["--setenv", name, value]);
        }
        for (path, (source, writable)) in &self.mounts {
            flags.extend([if *writable { "--bind" } else { "--ro-bind" }, source.to_str().unwrap(), path]);
        }
        flags.extend(["--remount-ro", "/", "--"]);
        flags.into_iter().map(Into::into).collect()
    }
}

/// The command that runs the Pod, which finds its API server at `server` in place of a Service's address.
pub async fn command_for(kube: &Kube, server: &str, pod: &Value) -> Command {
    let mut pod = pod.clone();
    pod["status"]["podIP"] = json!("127.0.0.1");
    let (pod, name, spec) = (&pod, text(&pod["metadata"]["name"]), &pod["spec"]);
    let [wanted] = items(&spec["containers"]) else { panic!("{name} has several containers") };
    for unsupported in [&spec["initContainers"], &spec["hostAliases"], &wanted["envFrom"], &wanted["workingDir"]] {
        assert!(unsupported.is_null(), "this kubelet cannot honour {unsupported}");
    }
    let mut container = Container::pull(name, text(&wanted["image"])).await;
    container.mount_file("/etc/hosts", format!("127.0.0.1 localhost {name}\n"));

    let security = |field: &str| wanted["securityContext"].get(field).or(spec["securityContext"].get(field));
    assert_eq!(security("readOnlyRootFilesystem"), Some(&json!(true)));
    let (user, group) = container.user;
    container.user =
        (security("runAsUser").map_or(user, Value::to_string), security("runAsGroup").map_or(group, Value::to_string));

    let (host, port) = server.strip_prefix("https://").unwrap().split_once(':').unwrap();
    let given = [("HOSTNAME", name), ("KUBERNETES_SERVICE_HOST", host), ("KUBERNETES_SERVICE_PORT", port)];
    let mut variables: BTreeMap<String, String> = given.map(|(name, value)| (name.into(), value.into())).into();
    for variable in items(&wanted["env"]) {
        let value = match variable.get("valueFrom") {
            Some(source) => downward(pod, source),
            None => expand(variable["value"].as_str().unwrap_or_default(), &variables),
        };
        variables.insert(text(&variable["name"]).into(), value);
    }

    for mount in items(&wanted["volumeMounts"]) {
        assert!(mount["subPath"].is_null(), "this kubelet cannot honour {mount}");
        let volume = items(&spec["volumes"]).iter().find(|volume| volume["name"] == mount["name"]).unwrap();
        let dir = container.dir.join("volumes").join(text(&mount["name"]));
        fs::create_dir_all(&dir).unwrap();
        let is_empty = volume.get("emptyDir").is_some();
        if !is_empty {
            for source in volume["projected"].get("sources").map_or(std::slice::from_ref(volume), items) {
                project(&dir, files(kube, pod, source).await);
            }
        }
        container.mounts.insert(text(&mount["mountPath"]).into(), (dir, is_empty && mount["readOnly"] != true));
    }

    let program = items(wanted.get("command").unwrap_or(&container.config["Entrypoint"]));
    let words: Vec<_> =
        program.iter().chain(items(&wanted["args"])).map(|word| expand(text(word), &variables)).collect();
    container.environment.extend(variables);
    let mut command = Command::new("bwrap");
    command.args(container.sandbox()).args(words);
    command
}

/// The container's first process, by its id outside. bubblewrap passes no signal on to it.
pub fn first_process(host: &Host) -> String {
    let bubblewrap = host.process_id();
    fs::read_to_string(format!("/proc/{bubblewrap}/task/{bubblewrap}/children")).unwrap().trim().into()
}

/// A container's first process gets only the signals that it handles, so this can fail where [`Host::stop`] works.
pub async fn stop(mut host: Host) {
    tool("sh", &["-c", "kill -TERM $0", &first_process(&host)]).await.unwrap();
    assert!(host.exit_within(TIMEOUT).await.is_some_and(|status| status.success()), "{}", host.log());
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string"))
}

fn expand(word: &str, variables: &BTreeMap<String, String>) -> String {
    variables.iter().fold(word.into(), |word, (name, value)| word.replace(&format!("$({name})"), value))
}

fn downward(pod: &Value, source: &Value) -> String {
    let path = source["fieldRef"]["fieldPath"].as_str();
    let path = path.unwrap_or_else(|| panic!("this kubelet cannot honour {source}"));
    text(path.split('.').fold(pod, |value, field| &value[field])).into()
}

/// The files of a volume, or of one source of a projected volume.
async fn files(kube: &Kube, pod: &Value, source: &Value) -> Vec<(String, Vec<u8>)> {
    let (metadata, namespace) = (&pod["metadata"], text(&pod["metadata"]["namespace"]));
    if let Some(token) = source.get("serviceAccountToken") {
        let flags = [
            format!("--namespace={namespace}"),
            format!("--duration={}s", token["expirationSeconds"]),
            format!("--bound-object-name={}", text(&metadata["name"])),
            format!("--bound-object-uid={}", text(&metadata["uid"])),
        ];
        let mut request = vec!["create", "token", text(&pod["spec"]["serviceAccountName"]), "--bound-object-kind=Pod"];
        request.extend(flags.iter().map(String::as_str));
        request.extend(token["audience"].as_str().into_iter().flat_map(|audience| ["--audience", audience]));
        return vec![(text(&token["path"]).into(), kube.kubectl(&request).await.trim().into())];
    }
    if let Some(fields) = source.get("downwardAPI") {
        let file = |item: &Value| (text(&item["path"]).into(), downward(pod, item).into());
        return items(&fields["items"]).iter().map(file).collect();
    }
    let (kind, wanted) = match (source.get("secret"), source.get("configMap")) {
        (Some(secret), _) => (SECRET, secret),
        (_, Some(config_map)) => (CONFIG_MAP, config_map),
        _ => panic!("this kubelet cannot honour {source}"),
    };
    let key = format!("{namespace}/{}", text(wanted.get("secretName").unwrap_or(&wanted["name"])));
    let object = match wanted["optional"] == true {
        true => kube.get(kind, &key).await,
        false => kube.until(kind, &key, json!({})).await,
    };
    let file = |(key, value): (&String, &Value)| {
        let path = match wanted.get("items") {
            Some(chosen) => text(&items(chosen).iter().find(|item| item["key"] == *key)?["path"]),
            None => key,
        };
        let is_encoded = source.get("secret").is_some();
        Some((path.into(), if is_encoded { BASE64_STANDARD.decode(text(value)).unwrap() } else { text(value).into() }))
    };
    object["data"].as_object().into_iter().flatten().filter_map(file).collect()
}

/// As links into `..data`, which is how a program meets them in a real Pod.
fn project(dir: &Path, files: Vec<(String, Vec<u8>)>) {
    fs::create_dir_all(dir.join("..data")).unwrap();
    for (name, contents) in files {
        let target = Path::new("..data").join(&name);
        fs::write(dir.join(&target), contents).unwrap();
        symlink(target, dir.join(name)).unwrap();
    }
}
