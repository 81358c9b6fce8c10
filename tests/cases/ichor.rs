//! Ichor's resources and Ichor's format, both ways. Ichor itself does not run here.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::keys::age_with_passphrase;
use crate::lab::case::keep_last;
use crate::lab::cluster::{SUCCEEDED, secret};
use crate::lab::pki::{Authority, SECRETS};
use crate::lab::proxy::Proxy;
use crate::lab::talos::{Role, Talos};
use crate::lab::*;

tests![
    a_talos_cluster_is_backed_up_in_ichors_format,
    the_way_in_and_the_key_are_chosen_apart,
    what_ichor_wrote_opens_under_old_and_retired_keys,
    it_all_works_under_the_reference_crd_in_ichor_system,
    a_store_in_the_cluster_is_a_warning,
];

/// Of tests/fixtures/bundle, computed with Python's hmac: current, the retired ones newest first, and version 1.
const PASSPHRASES: [&str; 4] = [
    "9ca9c4d02ae43eec8109b76e02cd660c82660610ff767d1baf0e948519afdb74",
    "138f3772edaf2327a103d40034783fd5fa293aabf69c960a96e549f3ab49ec00",
    "26888e9cde2f52e74b253543dfaec4aa9201746f3cb5a631f33744b4f03e7c96",
    "612be10d3d02a52500e997a842f5eb888be1458b12725f80ebf9365eb287823b",
];
const KINDS: [&str; 2] = ["TalosCluster.ichor.maesh.dev/v1alpha1", "TalosMachine.ichor.maesh.dev/v1alpha1"];

/// The fixture's secrets around this CA.
fn bundle(ca: &Authority) -> String {
    let os = json!({"crt": BASE64_STANDARD.encode(&ca.pem), "key": BASE64_STANDARD.encode(&ca.key)});
    format!("{}certs: {}\n", read(repo("tests/fixtures/bundle/secrets.yaml")), json!({"os": os}))
}

/// A TalosCluster whose third control plane has moved, and machines that must be passed over.
fn ichor_objects(case: &Case, runner: &str) -> Value {
    let name = &case.name;
    let object = |kind: &str, own: &str, rest: Value| {
        let head = json!({"apiVersion": "ichor.maesh.dev/v1alpha1", "kind": kind, "metadata": {"name": own, "namespace": case.manifest["metadata"]["namespace"]}});
        merged(head, &rest)
    };
    let machine = |own: &str, member: usize, rest: Value| {
        let spec = json!({"clusterRef": {"name": name}, "role": "controlplane", "approvalState": "approved", "endpoint": case.talos.endpoint(member)});
        object("TalosMachine", &format!("{name}-{own}"), merged(json!({"spec": spec}), &rest))
    };
    let dead = "127.0.0.1:1";
    list([
        secret(&format!("{name}-bundle"), runner, &json!({"secrets.yaml": bundle(&case.talos.ca)})),
        object("TalosCluster", name, json!({"spec": {"secretsRef": {"name": format!("{name}-bundle")}}})),
        machine("a-pending", 1, json!({"spec": {"approvalState": "pending"}})),
        machine("a-worker", 1, json!({"spec": {"role": "worker"}})),
        machine("a-stranger", 1, json!({"spec": {"clusterRef": {"name": "other"}}})),
        machine("leader", 0, json!({"status": {"observedEndpoint": dead, "observedEndpointFor": "127.0.0.2"}})),
        machine(
            "moved",
            2,
            json!({"spec": {"endpoint": dead}, "status": {"observedEndpoint": case.talos.endpoint(2), "observedEndpointFor": dead}}),
        ),
    ])
}

pub fn proxied_case() -> (Case, Proxy) {
    let (case, proxy) = Case::proxied(shared_bucket(), json!({}));
    case.cluster.define(&KINDS);
    case.cluster.apply(ichor_objects(&case, RUNNER));
    (case, proxy)
}

fn a_talos_cluster_is_backed_up_in_ichors_format() {
    let (mut case, _proxy) = proxied_case();
    let source = |case: &Case| case.status()["lastSnapshot"]["sourceMachine"].clone();
    let name = case.back_up();
    assert_eq!((source(&case), case.conditions()), (json!(format!("{}-moved", case.name)), vec![SUCCEEDED.into()]));

    let sealed = case.bucket.get(&case.key_of(&name));
    let header: Vec<String> = String::from_utf8_lossy(&sealed[..200]).lines().take(4).map(str::to_owned).collect();
    assert!(
        name.ends_with("Z.snapshot.age")
            && header[1].starts_with("-> scrypt ")
            && header[1].ends_with(" 10")
            && header[3].starts_with("--- "),
        "{header:?}"
    );
    assert!(age_with_passphrase("-d", PASSPHRASES[0], &sealed) == etcd::small_snapshot());
    case.offline("verify --secrets-bundle").arg(repo("tests/fixtures/bundle")).ok();

    // A CA of the user's own, and no follower left.
    case.talos = Talos::with_ca(Authority::private());
    case.talos.set_roles([Role::Leader, Role::Follower, Role::Learner]);
    case.cluster.apply(ichor_objects(&case, RUNNER));
    case.back_up();
    assert_eq!(source(&case), format!("{}-leader", case.name));
}

fn the_way_in_and_the_key_are_chosen_apart() {
    let (case, _proxy) = proxied_case();
    case.edit(json!({"encryption": {"recipients": [case.key.public]}}));
    assert!(case.open(&case.back_up()) == etcd::small_snapshot());
    assert_eq!(case.status()["lastSnapshot"]["sourceMachine"], format!("{}-moved", case.name));

    case.edit(json!({"encryption": null, "compression": "Zstd", "talosconfigSecretRef": {"name": format!("{}-talosconfig", case.name)}}));
    let name = case.back_up();
    assert!(name.ends_with(".zst.age") && case.metadata(&name, "recipients").starts_with("bundle-"));
    assert_eq!(case.status()["lastSnapshot"]["sourceMachine"], "cp-2");
}

fn what_ichor_wrote_opens_under_old_and_retired_keys() {
    let folder = repo("tests/fixtures/bundle");
    let passphrases =
        |bundle: &str, flags: &str| product().args(["passphrase", "--secrets-bundle", bundle]).words(flags).ok();
    assert_eq!(passphrases(&folder, "--all").lines().collect::<Vec<_>>(), PASSPHRASES);
    let old_cluster = read(format!("{folder}/secrets.yaml")).replace("secretbox", "aescbc");
    assert_eq!(passphrases(&file(old_cluster), "").trim(), PASSPHRASES[0]);
    assert_eq!(passphrases(&SECRETS.path, "").len(), 65);

    for passphrase in &PASSPHRASES[2..] {
        let sealed = file(age_with_passphrase("-p", passphrase, &etcd::small_snapshot()));
        product().args(["verify", &sealed, "--secrets-bundle", &format!("{folder}/secrets.yaml")]).ok();
        product().args(["verify", &sealed, "--secrets-bundle", &SECRETS.path]).fails(2, "wrong key");
    }
}

/// Ours without our additions and without any rule.
fn reference_crd() -> Value {
    fn strip(schema: &mut Value) {
        let additions = "talosconfigSecretRef encryption compression verification keepHourly keepDaily keepWeekly keepMonthly keepWithin keepManual pinned prune \
            addressing heartbeatSecretRef staleAfter x-kubernetes-validations";
        if let Some(fields) = schema.as_object_mut() {
            fields.retain(|field, _| !additions.split_whitespace().any(|addition| addition == field));
            fields.values_mut().for_each(strip);
        }
    }
    let mut crd = yaml(&product().arg("crd").ok()).remove(0);
    strip(&mut crd["spec"]["versions"][0]["schema"]);
    crd
}

fn it_all_works_under_the_reference_crd_in_ichor_system() {
    let cluster: Arc<Cluster> = Cluster::bare();
    cluster.apply(reference_crd());
    cluster.define(&KINDS);
    cluster.k("create namespace ichor-system").ok();
    let crd = || cluster.get("crd talosetcdbackups.ichor.maesh.dev")["spec"].clone();
    let before = crd();
    cluster.install(&repo("kustomize/overlays/ichor"));
    assert_eq!((crd(), cluster.k("get namespace etcd-backup").output().code), (before, Some(1)));

    let mut case = Case::unapplied(cluster.clone(), shared_bucket(), "under-ichor", keep_last(1));
    case.manifest["metadata"]["namespace"] = "default".into();
    let credentials =
        merged(case.s3_secret(&json!({"ageRecipients": null})), &json!({"metadata": {"namespace": "ichor-system"}}));
    cluster.apply(list([credentials, case.manifest.clone()]));
    cluster.apply(ichor_objects(&case, "ichor-system"));
    let command =
        |user: &str, line: &str| cluster.product_as(user).words(line).words("--runner-namespace ichor-system");
    let run = || command("ichor-runner", "run under-ichor -n default");
    command("ichor-sync", "sync").ok();
    run().ok();
    run().ok();
    let status = cluster.get("talosetcdbackup under-ichor -n default")["status"].clone();
    assert_eq!(
        (cluster::conditions(&status), case.names().len(), &status["staleAfter"]),
        (vec![SUCCEEDED.into()], 1, &Value::Null)
    );
    super::sync::assert_writes_nothing(&cluster, command("ichor-sync", "sync"));

    // That CRD has no rules, so the runner must keep them.
    cluster.patch(
        "talosetcdbackup under-ichor -n default",
        &json!({"spec": {"destination": {"s3": {"prefix": "a/../b"}}}}),
    );
    run().fails(2, "spec.destination.s3.prefix");
}

fn a_store_in_the_cluster_is_a_warning() {
    let (case, proxy) =
        Case::proxied(shared_bucket(), json!({"destination": {"s3": {"endpoint": "http://minio.store.svc:9000"}}}));
    case.runner().env("HTTP_PROXY", &proxy.url).ok();
    assert_eq!(case.conditions(), [SUCCEEDED, "StoreInCluster=True/InCluster"]);
    case.edit(json!({"destination": {"s3": {"endpoint": proxy.url}}}));
    case.back_up();
    assert_eq!(case.conditions(), [SUCCEEDED]);
}
