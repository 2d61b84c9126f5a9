//! Scenarios in which a node misses changes of the users. All callers must log in.

use std::rc::Rc;

use stamplog::Secret;
use stamplog_storage::GroupId;

use super::script::{SECOND, Script};
use crate::cluster::control::Outcome;
use crate::cluster::nodes::Death;
use crate::cluster::plan::Plan;
use crate::cluster::users::Verdict::{self, Denied, Served, Unauthenticated};
use crate::cluster::users::{Credential, LEASE};
use crate::cluster::workload::users::prober::Prober;
use crate::cluster::workload::users::steward::Step::{self, *};
use crate::cluster::workload::users::steward::Steward;
use crate::cluster::workload::{ADMIN_PASSWORD, users};

pub(super) fn secured(plan: &mut Plan) {
    let security = &mut plan.settings.security;
    (security.auth, security.insecure) = (true, false);
    security.admin_password = Some(Secret::from(ADMIN_PASSWORD.to_owned()));
    security.cluster_secrets = vec![Secret::from("the secret of this cluster".to_owned())];
    plan.settings.snapshot_bytes = 200;
}

/// A steward, and a connection to each node.
struct Office {
    steward: Option<Steward>,
    probers: Rc<[Prober; 3]>,
}

impl Office {
    fn new() -> Self {
        Self { steward: None, probers: Rc::new([0, 1, 2].map(Prober::new)) }
    }

    fn take(&mut self, s: &mut Script<'_>, steps: &'static [Step], what: &str) -> Outcome {
        let steward = self.steward.take();
        let taking = s.cluster.spawn(async move |stage| {
            let mut steward = match steward {
                Some(steward) => steward,
                None => Steward::new(stage, 300).await,
            };
            for &step in steps {
                steward.take(stage, step).await.then_some(())?;
            }
            Some(steward)
        });
        self.steward = s.cluster.finish(taking, "the users were not changed")?;
        s.expect(self.steward.is_some(), what)
    }

    /// Whether each of `nodes` answers the credential so, when it is asked once.
    fn answers(
        &self,
        s: &mut Script<'_>,
        nodes: &[usize],
        credential: &Credential,
        expected: Option<Verdict>,
    ) -> Outcome<bool> {
        let (probers, nodes, credential) =
            (self.probers.clone(), nodes.to_vec(), credential.clone());
        let asking = s.cluster.spawn(async move |stage| {
            let mut is_so = true;
            for node in nodes {
                is_so &= probers[node].ask(stage, &credential).await == expected;
            }
            is_so
        });
        s.cluster.finish(asking, "a prober did not give up")
    }
}

fn newest(s: &Script<'_>) -> Credential {
    s.cluster.stage.users.borrow().known().pop().expect("there is a credential")
}

fn check_all(s: &mut Script<'_>) -> Outcome {
    s.cluster.finish(s.cluster.spawn(users::check), "the nodes did not answer the users")?;
    s.say("every node lists the users, and answers each credential, as was acknowledged");
    Ok(())
}

/// The node that is cut off is the controller, which has nobody else to ask.
pub(super) fn revoked_while_cut_off(s: &mut Script<'_>) -> Outcome {
    let (all, mut office) = ([0, 1, 2], Office::new());
    let controller = s.cluster.timeline.record().leader(GroupId::METADATA);
    let c = controller.expect("there is a controller").1;
    let others = s.peers(c);
    let asking = s.cluster.spawn(async move |stage| Prober::new(c).call(stage, None).await);
    let verdict = s.cluster.finish(asking, "a prober did not give up")?;
    s.expect(verdict == Some(Unauthenticated), "a caller without credentials is refused")?;

    office.take(s, &[Create], "a user is created")?;
    let password = newest(s);
    office.take(s, &[CreateToken], "it gets a token")?;
    let token = newest(s);
    let is_so = office.answers(s, &all, &token, Some(Served))?;
    s.expect(is_so, "every node serves it at once")?;

    s.isolate(c);
    s.cluster.run_for(2 * SECOND)?;
    office.take(s, &[RevokeToken, Revoke], "the token and the permission are revoked")?;
    let is_so = office.answers(s, &others, &token, Some(Unauthenticated))?
        && office.answers(s, &others, &password, Some(Denied))?;
    s.expect(is_so, "the other nodes know that at once")?;

    s.cluster.run_for(LEASE + SECOND)?;
    for when in ["once its lease has run out", "after a restart"] {
        let is_so =
            office.answers(s, &[c], &token, None)? && office.answers(s, &[c], &password, None)?;
        s.expect(is_so, &format!("{when}, node {c} neither serves the user nor calls it wrong"))?;
        s.kill(c);
        s.start(&[c]);
        s.cluster.run_for(SECOND)?;
    }
    s.reconnect(c);
    s.await_health()?;
    check_all(s)
}

pub(super) fn snapshot(s: &mut Script<'_>) -> Outcome {
    let ([_, _, c], mut office) = (s.cast(), Office::new());
    office.take(s, &[Create, CreateToken], "a user is created, with a token")?;
    s.kill(c);
    let steps = &[Delete, Create, CreateToken, CreateToken, RevokeToken, ChangePassword];
    office.take(s, steps, "another takes its name, and changes its tokens and its password")?;
    let churn = &[Revoke, Grant, Revoke, Grant, Revoke, Grant, Revoke, Grant];
    for _ in 0..4 {
        office.take(s, churn, "its permission is revoked and granted four times")?;
    }
    s.cluster.run_for(LEASE + SECOND)?;
    s.start(&[c]);
    s.await_health()?;
    let has_snapshot = s.reached("metadata-snapshot-installed") > 0;
    s.expect(has_snapshot, &format!("node {c} has taken a peer's snapshot"))?;
    check_all(s)?;

    s.end_nodes(&[0, 1, 2], Death::PowerCut);
    s.start(&[0, 1, 2]);
    s.await_health()?;
    check_all(s)
}
