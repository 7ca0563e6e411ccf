use super::*;

fn rules(yaml: &str) -> Vec<Rule> {
    serde_saphyr::from_str(yaml).unwrap()
}

fn grant(yaml: &str) -> Grant {
    Grant::new(&rules(yaml), &[], "home").unwrap()
}

fn action<'a>(
    verb: &'a str,
    group: &'a str,
    resource: &'a str,
    namespace: Option<&'a str>,
    name: Option<&'a str>,
) -> Action<'a> {
    Action { place: Place::Local, verb, group, resource, subresource: None, namespace, name }
}

const EVERYTHING: &str = "[{apiGroups: ['*'], resources: ['*'], verbs: ['*']}]";

#[test]
fn a_rule_allows_what_it_names_and_nothing_beside_it() {
    let grant =
        grant("[{apiGroups: [apps], resources: [deployments], namespaces: [a], resourceNames: [web], verbs: [get]}]");
    let named = action("get", "apps", "deployments", Some("a"), Some("web"));
    assert!(grant.allows(&named));
    for other in [
        Action { verb: "list", ..named },
        Action { group: "", ..named },
        Action { resource: "daemonsets", ..named },
        Action { subresource: Some("status"), ..named },
        Action { namespace: Some("b"), ..named },
        Action { namespace: None, ..named },
        Action { name: Some("db"), ..named },
        Action { name: None, ..named },
        Action { place: Place::Named("hub"), ..named },
    ] {
        assert!(!grant.allows(&other), "{other}");
    }
}

#[test]
fn no_wildcard_covers_the_hosts_own_objects() {
    let own = [
        action("update", "wasmfleet.dev", "modules", None, Some("m")),
        action("get", "wasmfleet.dev", "codechunks", None, Some("c")),
        action("get", "", "secrets", Some("home"), Some("s")),
        action("update", "coordination.k8s.io", "leases", Some("home"), Some("l")),
        action("delete", "apiextensions.k8s.io", "customresourcedefinitions", None, Some("modules.wasmfleet.dev")),
    ];
    for action in own {
        assert!(!grant(EVERYTHING).allows(&action), "{action}");
    }
    assert!(!grant("[{apiGroups: [''], resources: [secrets], verbs: [get]}]").allows(&own[2]));
    assert!(grant("[{apiGroups: [''], resources: [secrets], namespaces: [home], verbs: [get]}]").allows(&own[2]));
}

#[test]
fn a_list_leaves_out_the_hosts_own_objects_and_nothing_else() {
    let grant = grant(EVERYTHING);
    let secrets = action("list", "", "secrets", None, None);
    assert!(grant.check(Permission::List(secrets)).is_ok());
    assert!(grant.shows(&secrets, Some("other")) && !grant.shows(&secrets, Some("home")));
    assert!(grant.shows(&Action { resource: "configmaps", ..secrets }, Some("home")));
}

#[test]
fn a_watch_may_be_as_wide_as_the_grant_except_on_another_cluster() {
    let read = action("get", "", "configmaps", Some("a"), Some("x"));
    let width = |grant: Grant, read| (grant.may_watch_all_namespaces(&read), grant.may_watch_all_names(&read));
    assert_eq!(width(grant(EVERYTHING), read), (true, true));
    let named = grant("[{apiGroups: [''], resources: [configmaps], resourceNames: [x], verbs: [get]}]");
    assert_eq!(width(named, read), (false, false));
    let namespaced = grant("[{apiGroups: [''], resources: [configmaps], namespaces: [a, b], verbs: [get]}]");
    assert_eq!(width(namespaced, read), (false, true));
    let remote = grant("[{cluster: hub, apiGroups: ['*'], resources: ['*'], verbs: ['*']}]");
    assert_eq!(width(remote, Action { place: Place::Named("hub"), ..read }), (false, false));
}

#[test]
fn a_probe_cannot_reach_a_resource() {
    let grant = grant("[{nonResourceURLs: ['*'], verbs: [get]}]");
    assert!(grant.check_probe(Place::Local, "/readyz/etcd").is_ok());
    for path in ["/api/v1/secrets", "/apis", "//api/v1", "/version/../api", "/%61pi", "/version?x", "version", ""] {
        assert!(grant.check_probe(Place::Local, path).is_err(), "{path}");
    }
}

#[test]
fn an_endpoint_is_probed_only_at_the_root_of_a_cluster() {
    let is_root = |path: &str| check_probe_base(&format!("https://a.test{path}")).is_ok();
    assert_eq!(["", "/", "/k8s/clusters/c-1", "/apis/fleet.test/v1/clusters/eu/proxy"].map(is_root), [true; 4]);
    let inside = ["/api/v1", "/apis/apps/v1/namespaces/proxy", "/%61pi/v1", "/a/../api", "//api", "/k8s/local/api/v1"];
    assert_eq!(inside.map(is_root), [false; 6]);
}

#[test]
fn a_rule_that_could_never_match_is_refused_with_its_index() {
    for rule in ["{resources: [pods], verbs: [get]}", "{apiGroups: [''], resources: [pods]}", "{verbs: [get]}"] {
        let error = Grant::new(&rules(&format!("[{{points: [p]}}, {rule}]")), &[], "home").err().unwrap();
        assert_eq!(error.to_string(), "permissions[1]");
    }
}

#[test]
fn a_wanted_rule_is_new_unless_the_granted_ones_cover_all_of_it() {
    let granted = rules(
        "[{apiGroups: [''], resources: [pods, secrets], verbs: [get]}, {apiGroups: [''], resources: [pods], verbs: [list]}]",
    );
    let covered = |rule: &str| rules(&format!("[{rule}]"))[0].is_covered_by(&granted);
    assert!(covered("{apiGroups: [''], resources: [pods], namespaces: [a], verbs: [get, list]}"));
    assert!(!covered("{apiGroups: [''], resources: [pods, secrets], verbs: [get, list]}"));
    assert!(!covered("{apiGroups: [''], resources: ['*'], verbs: [get]}"));
    assert!(!covered("{apiGroups: [''], resources: [secrets], namespaces: [home], verbs: [get]}"));
    assert!(!covered("{points: [p]}"));
}
