//! A seeded campaign: overlapping runs, each round with one thing broken at a random point.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use fastrand::Rng;

use crate::lab::case::keep_last;
use crate::lab::cluster::condition;
use crate::lab::process::Running;
use crate::lab::proxy::{Proxy, Reply, s3_error};
use crate::lab::relay::{Link, Relay};
use crate::lab::store::{KEY_ID, SECRET_KEY};
use crate::lab::talos::{Role, Stream};
use crate::lab::*;

const KEEP: usize = 3;

struct Campaign {
    case: Case,
    store: Proxy,
    api: Relay,
    rng: Rng,
    /// Planted, and never to be deleted.
    protected: Vec<String>,
    /// Every name that was seen in the bucket, and opened then.
    opened: BTreeSet<String>,
    secrets: Vec<String>,
}

pub fn campaign(runs: usize, seed: u64) {
    let (case, store) = Case::proxied(Bucket::minio(&[]), keep_last(KEEP as u32));
    let protected = [case.plant([9], "origin=another"), case.plant([8], ""), case.plant([-9], "")].concat();
    let talosconfig = case.talos.config(&json!({"endpoints": [case.talos.endpoint(0), case.talos.endpoint(1)]}));
    case.replace(&case.talos_secret(&talosconfig));
    let talos_key = text(&yaml(&talosconfig)[0]["contexts"]["default"]["key"])[70..110].to_owned();
    let secrets = vec![KEY_ID.into(), SECRET_KEY.into(), "AGE-SECRET-KEY".into(), "PRIVATE KEY".into(), talos_key];
    let api = Relay::to(case.cluster.port, Link::default());
    let mut campaign =
        Campaign { case, store, api, rng: Rng::with_seed(seed), protected, opened: BTreeSet::new(), secrets };

    let (mut done, mut tally) = (0, BTreeMap::<String, usize>::new());
    while done < runs {
        let (fault, outputs) = campaign.round((runs - done).min(3));
        done += outputs.len();
        campaign.assert_promises(&outputs, &format!("seed {seed}, run {done}, {fault}"));
        for output in outputs {
            *tally
                .entry(format!("{fault}: {}", output.code.map_or("killed".into(), |code| format!("exit {code}"))))
                .or_default() += 1;
        }
    }
    // Whatever went before, a quiet run puts it all in order.
    let last = campaign.case.runner().output().exits(0);
    campaign.assert_promises(&[last], "the quiet run");
    let mut left = campaign.case.names();
    // A degraded member's snapshot takes none of keepLast's room.
    let source = |name: &str| campaign.case.bucket.metadata(&campaign.case.key_of(name), "source");
    let degraded = left.extract_if(.., |name| source(name).is_some()).count();
    assert_eq!(left.len(), KEEP + campaign.protected.len(), "{}", campaign.case.offline("list").ok());
    println!("The quiet run left {KEEP} sound snapshots, {degraded} degraded ones and all that were planted.");
    assert!(tally.keys().any(|outcome| !outcome.ends_with("exit 0")), "nothing was hit: {tally:?}");
    println!("{runs} runs of seed {seed} kept every promise, over {} snapshots: {tally:#?}", campaign.opened.len());
}

impl Campaign {
    fn round(&mut self, most_runs: usize) -> (&'static str, Vec<Output>) {
        let Self { case, store, api, rng, .. } = self;
        case.talos.serve(if rng.u8(..4) == 0 { etcd::large_snapshot() } else { etcd::small_snapshot() });
        let fault = ["SIGKILL", "SIGTERM", "Talos", "store", "API server"][rng.usize(..5)];
        // The point is the run's nth request to the store, so that every step gets its share of faults.
        let (point, count, (reached, wait)) = (rng.usize(..11), AtomicUsize::new(0), std::sync::mpsc::channel());
        let (lasts, habit, port) = ([1, 2, 99][rng.usize(..3)], Mutex::new(rng.fork()), case.bucket.port);
        store.script(move |request| {
            let index = count.fetch_add(1, Ordering::Relaxed);
            if index == point {
                let _ = reached.send(());
            }
            let habit =
                (fault == "store" && (point..point + lasts).contains(&index)).then(|| habit.lock().unwrap().u8(..7))?;
            Some(match habit {
                0 => Reply::HangUp,
                1 if request.operation() != "complete" => Reply::Silence,
                2 => (request.forward(port), Reply::HangUp).1,
                3 => Reply::Cut(request.forward(port), 100),
                4 => s3_error(403, "AccessDenied", SECRET_KEY),
                5 if request.operation() == "get" => {
                    let mut response = request.forward(port);
                    let at = index % response.body.len().max(1);
                    response.body.get_mut(at).into_iter().for_each(|byte| *byte ^= 1);
                    Reply::Send(response)
                }
                _ => s3_error(500, "InternalError", ""),
            })
        });
        if fault == "Talos" {
            let streams = [
                Stream::Whole,
                Stream::Truncated,
                Stream::Flipped,
                Stream::Empty,
                Stream::Padded,
                Stream::Reset,
                Stream::Disconnected,
                Stream::Silent,
            ];
            for member in &mut case.talos.state().members {
                member.stream = streams[rng.usize(..streams.len())];
                member.role = [member.role, member.role, Role::Off, Role::Learner, Role::EtcdDown][rng.usize(..5)];
            }
        }
        let start = |_| case.runner_through(api.port).arg("--stall-timeout=1500ms").start();
        let runs: Vec<Running> = (0..[1, 1, 2, 3][rng.usize(..4)].min(most_runs)).map(start).collect();
        let _ = wait.recv_timeout(Duration::from_millis(if rng.u8(..8) == 0 { rng.u64(..150) } else { 2000 }));
        match fault {
            "SIGKILL" | "SIGTERM" => runs[rng.usize(..runs.len())].signal(&fault[3..]),
            "API server" => {
                api.set_cut(true);
                std::thread::sleep(Duration::from_millis([100, 1000, 8000][rng.usize(..3)]));
                api.set_cut(false);
            }
            _ => {}
        }
        // Half the time the Lease lapses early, under a holder that may well be alive.
        if rng.bool() {
            case.age_lease();
        }
        let outputs = runs.into_iter().map(Running::wait).collect();
        store.behave();
        case.talos.set_streams(Stream::Whole);
        case.talos.set_roles([Role::Leader, Role::Follower, Role::Follower]);
        case.age_lease();
        (fault, outputs)
    }

    fn assert_promises(&mut self, outputs: &[Output], context: &str) {
        let case = &self.case;
        let logs: String = outputs.iter().map(|output| format!("{}{}", output.stdout, output.stderr)).collect();
        let (names, status) = (case.names(), case.status());
        let context = format!("{context}\n{logs}\n{names:?}\n{status}");

        for name in names.iter().filter(|name| !self.protected.contains(name)) {
            let raw = case.open(name);
            assert!(raw == etcd::small_snapshot() || raw == etcd::large_snapshot(), "{name} is not whole: {context}");
            self.opened.insert(name.clone());
        }
        let claimed = outputs.iter().filter(|output| output.code == Some(0)).map(case::stored_name);
        let ever: BTreeSet<String> = self.opened.iter().cloned().chain(claimed).collect();
        for name in ever.iter().rev().take(KEEP).chain(&self.protected) {
            assert!(names.contains(name), "{name} should have been kept: {context}");
        }
        if condition(&status, "Ready")["status"] == "True" {
            let key = text(&status["lastSnapshot"]["key"]);
            assert!(names.iter().any(|name| case.key_of(name) == key), "Ready claims {key}: {context}");
        }
        let told = format!("{context}{:?}", case.cluster.events(&case.name));
        assert!(!told.contains("panicked") && !told.contains("Please report this"), "{context}");
        self.secrets.iter().for_each(|secret| assert!(!told.contains(secret), "a secret was told: {told}"));
    }
}
