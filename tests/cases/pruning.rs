//! What a run deletes, and what `prune` does.

use crate::lab::case::{keep_last, with_credentials};
use crate::lab::cluster::SUCCEEDED;
use crate::lab::proxy::s3_error;
use crate::lab::talos::Stream;
use crate::lab::*;

tests![
    exactly_the_right_keys_go_from_a_paged_listing,
    tiers_manual_and_pinned_snapshots_outlive_keep_last,
    an_edit_during_the_run_is_not_pruned_by_the_old_rule,
    an_edit_between_deletes_stops_the_rest,
    a_failed_listing_or_delete_leaves_ready_true,
    a_rule_from_a_newer_crd_stops_all_pruning,
    prune_shows_its_plan_and_deletes_only_with_yes,
    prune_removes_another_origin_on_purpose,
];

fn exactly_the_right_keys_go_from_a_paged_listing() {
    let case = Case::in_bucket(shared_bucket().sibling(""), keep_last(600));
    let old = case.plant(1..=1100, "");
    let (prefix, ancient) = (&case.name, "etcd-20010101T000000Z.snapshot.age");
    let mut expected: Vec<String> = [
        format!("{prefix}-2/{ancient}"),
        format!("{prefix}{ancient}"),
        format!("{prefix}/old/{ancient}"),
        format!("{prefix}/{ancient}.bak"),
        format!("{prefix}/etcd-20011301T000000Z.snapshot.age"),
        format!("{prefix}/etcd-20010101T000000Z.snapshot"),
        format!("{prefix}/etcd-restore.marker.json"),
        format!("{prefix}/etcd-restore.snapshot.age"),
        format!("{prefix}/prod-2001-01-01T00:00:00Z.snap.age"),
        format!("{prefix}/etcd-29990101T000000Z.snapshot.age"),
        ancient.to_owned(),
    ]
    .into();
    case.bucket.put_many(expected.clone(), "");
    let new = case.back_up();
    expected.extend(old[1100 - 599..].iter().chain([&new]).map(|name| case.key_of(name)));
    expected.sort();
    assert!(case.bucket.keys("") == expected);

    let status = case.status();
    let listed = status["snapshots"].as_array().unwrap();
    assert_eq!((listed.len(), text(&listed[1]["name"]), text(&listed[2]["name"])), (500, &*new, &*old[1099]));
    assert_eq!(case.event_reasons(), ["SnapshotStored", "Pruned"]);
}

fn tiers_manual_and_pinned_snapshots_outlive_keep_last() {
    let name = |day: &str, hour: &str| format!("etcd-2020{day}T{hour}0000Z.snapshot.age");
    let case = Case::new(
        json!({"retention": {"keepLast": 1, "keepDaily": 2, "keepMonthly": 3, "keepManual": 2, "pinned": [name("0101", "01")]}}),
    );
    let plant = |names: &[String], metadata| case.bucket.put_many(names.iter().map(|name| case.key_of(name)), metadata);
    plant(
        &[
            name("0101", "01"),
            name("0101", "02"),
            name("0227", "01"),
            name("0228", "01"),
            name("0309", "01"),
            name("0309", "02"),
        ],
        "trigger=schedule",
    );
    plant(&[name("0102", "01"), name("0103", "01")], "trigger=manual");
    let new = case.back_up();
    assert_eq!(case.names(), [name("0101", "01"), name("0103", "01"), name("0228", "01"), name("0309", "02"), new]);
}

fn an_edit_during_the_run_is_not_pruned_by_the_old_rule() {
    let edits: [fn(&Case); 5] = [
        |case| case.edit(keep_last(10)),
        |case| case.edit(json!({"suspend": true})),
        |case| case.edit(json!({"destination": {"s3": {"prefix": "elsewhere"}}})),
        |case| drop(case.cluster.k("delete").arg(case.object()).ok()),
        |case| drop(case.cluster.k("replace --force -f -").input(case.manifest.to_string()).ok()),
    ];
    for edit in edits {
        let case = Case::new(keep_last(1));
        case.plant(1..4, "");
        case.talos.set_streams(Stream::Held);
        let run = case.runner().start();
        case.talos.await_held();
        edit(&case);
        case.talos.set_streams(Stream::Whole);
        run.wait().exits(0);
        assert_eq!(case.names().len(), 4);
    }
}

fn an_edit_between_deletes_stops_the_rest() {
    let (case, proxy) = Case::proxied(shared_bucket(), keep_last(1));
    let old = case.plant(1..=40, "");
    let (cluster, object, once) = (case.cluster.clone(), case.object(), std::sync::Once::new());
    proxy.script(move |request| {
        if request.operation() == "delete" {
            once.call_once(|| cluster.patch(&object, &json!({"spec": keep_last(100)})));
        }
        None
    });
    case.back_up();
    proxy.behave();
    assert_eq!(case.names()[..24], old[16..]);
    assert_eq!(case.status()["snapshots"].as_array().unwrap().len(), 25);
}

fn a_failed_listing_or_delete_leaves_ready_true() {
    let (case, proxy) = Case::proxied(shared_bucket(), keep_last(1));
    case.plant(1..3, "");
    for (count, (operation, status, code)) in
        (3..).zip([("delete", 500, "InternalError"), ("delete", 403, "AccessDenied"), ("list", 503, "SlowDown")])
    {
        proxy.on(operation, move |_| s3_error(status, code, "no"));
        case.hasty().ok();
        assert_eq!(case.conditions(), [SUCCEEDED, "PruneFailed=True/NotPruned"]);
        assert_has(&case.message("PruneFailed"), code);
        assert_eq!((case.names().len(), case.status()["snapshots"].as_array().unwrap().len()), (count, count));
    }
    proxy.behave();
    let name = case.back_up();
    assert_eq!((case.conditions(), case.names()), (vec![SUCCEEDED.into()], vec![name]));
}

fn a_rule_from_a_newer_crd_stops_all_pruning() {
    let cluster = Cluster::installed();
    let path = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/retention/properties/keepYearly";
    let patch = json!([{"op": "add", "path": path, "value": {"type": "integer"}}]);
    cluster.k("patch crd talosetcdbackups.ichor.maesh.dev --type=json -p").arg(patch.to_string()).ok();
    let spec = json!({"retention": {"keepLast": 1, "keepYearly": 5}});
    until("the new field", || cluster.dry_run(&cluster::backup("probe", RUNNER, &spec)).is_ok());
    let case = Case::on(cluster, shared_bucket(), spec);
    case.plant(1..3, "");
    case.back_up();
    assert_has(&case.message("PruneFailed"), "does not know spec.retention.keepYearly");
    assert_eq!(case.names().len(), 3);
}

fn prune_shows_its_plan_and_deletes_only_with_yes() {
    let mut case = Case::new(json!({}));
    let old = case.plant(1..5, "");
    let new = case.back_up();
    case.edit(json!({"retention": {"keepLast": 3}, "suspend": true}));
    case.live("prune --yes").fails(2, "suspended");
    case.edit(json!({"suspend": false}));

    let plan = case.live("prune --output json").json();
    let reasons: Vec<&Value> =
        plan["snapshots"].as_array().unwrap().iter().map(|snapshot| &snapshot["reasons"]).collect();
    assert_eq!(
        json!(reasons),
        json!([["current", "keepLast"], ["keepLast"], ["keepLast"], ["noRuleKeepsIt"], ["noRuleKeepsIt"]])
    );
    assert_has(&case.live("prune").ok(), "--yes would delete 2 of 5");
    assert_eq!(case.names().len(), 5);
    case.live("prune --yes").ok();
    assert_eq!((&case.names()[..2], case.status()["snapshots"].as_array().unwrap().len()), (&old[2..], 3));

    case.manifest["spec"]["retention"] = json!({"keepLast": 1});
    case.offline("prune --yes").fails(2, "Pass --origin ID");
    case.offline("prune --yes --origin 00000000").fails(2, "no snapshot has the origin");
    let origin = case.metadata(&new, "origin");
    let by_address =
        format!("prune --yes --origin {origin} --from s3://backups/{} --endpoint {}", case.name, case.bucket.endpoint);
    with_credentials(product()).words(by_address).fails(2, "never removed whole");
    let overlay = folder();
    write(&overlay, "kustomization.yaml", "patches: [{path: backup.yaml}]");
    write(&overlay, "backup.yaml", case.manifest.to_string());
    let by_patch = with_credentials(product()).words(format!("prune --yes --origin {origin} -f backup.yaml"));
    by_patch.dir(&overlay).fails(2, "may not hold the whole retention");
    assert_eq!(case.names().len(), 3);
    case.offline(format!("prune --yes --origin {origin}")).ok();
    assert_eq!(case.names(), [new]);
}

fn prune_removes_another_origin_on_purpose() {
    let case = Case::new(keep_last(1));
    let (theirs, unmarked) = (case.plant(1..4, "origin=elsewhere"), case.plant(4..6, ""));
    case.edit(json!({"retention": {"pinned": [theirs[0]]}}));
    let new = case.back_up();
    assert_eq!((case.conditions(), case.names().len()), (vec![SUCCEEDED.into(), "OtherOrigins=True/Kept".into()], 6));
    let id = &tool("sha256sum").input("elsewhere").ok()[..8];
    assert_has(&case.message("OtherOrigins"), id);

    case.live(format!("prune --yes --origin {id}")).ok();
    assert_eq!(case.names(), [&unmarked[..], &theirs[..1], std::slice::from_ref(&new)].concat());
    case.offline("prune --yes --origin none").ok();
    assert_eq!(case.names().len(), 3, "with a manifest alone, a line is only thinned");
    let by_address = format!("--from s3://backups/{} --endpoint {}", case.name, case.bucket.endpoint);
    with_credentials(product()).words("prune --yes --origin none").words(by_address).ok();
    assert_eq!(case.names(), [theirs[0].clone(), new]);
}
