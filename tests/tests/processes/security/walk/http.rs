//! The walk over the HTTP listener's routes.

use serde_json::{Value, json};
use stamplog_proto::v1::Right::{Create, Describe, Manage, Read, Write};
use stamplog_proto::v1::*;

use super::{Caller, GROUP, Need, Scene, TOPIC, Walk};
use crate::security::support::ADMIN_PASSWORD;
use crate::support::array;

const TOPIC_PATH: &str = "/api/topics/{stream}/{topic}";

#[test]
fn every_http_route_has_its_rule() {
    let mut walk = Walk::start();
    walk.route("GET /api", "", &[], nothing);
    for path in ["/metrics", "/api/cluster", "/api/activity", "/api/lags"] {
        walk.route(&format!("GET {path}"), "", &[(Describe, Scope::Cluster)], nothing);
    }
    streams(&mut walk);
    topics(&mut walk);
    groups(&mut walk);
    // The node makes this list and its router from one table.
    let about = walk.cluster.http(0).as_user(&format!("admin:{ADMIN_PASSWORD}")).get("/api").json();
    walk.finish(array(&about["routes"]).iter().map(|it| it.as_str().unwrap().into()).collect());
}

fn nothing(_: &Scene) -> Value {
    Value::Null
}

impl Walk {
    /// `prepare` sets the scene as an administrator, and gives the body.
    fn route(
        &mut self,
        route: &str,
        query: &str,
        needs: &[Need],
        prepare: impl Fn(&Scene) -> Value,
    ) {
        let scene = self.scene();
        let body = Some(prepare(&scene)).filter(|it| !it.is_null()).map(|it| it.to_string());
        let request = format!("{route}{query}").replace("{stream}", &scene.stream);
        let request = request.replace("{topic}", TOPIC).replace("{group}", GROUP);
        self.try_all(route, &scene, needs, |cluster, caller| {
            let (login, expected) = match caller {
                Caller::Nobody => ("", 401..=401),
                Caller::Lacking(user, _) => (&*user.token, 403..=403),
                Caller::Entitled(user) => (&*user.token, 200..=201),
            };
            let reply =
                cluster.http(0).as_user(login).send(&request, body.as_deref().unwrap_or(""));
            expected
                .contains(&reply.status)
                .then_some(())
                .ok_or(format!("{reply:?} instead of {expected:?}"))
        });
    }
}

fn streams(walk: &mut Walk) {
    walk.route("GET /api/streams", "", &[], nothing);
    walk.route("POST /api/streams", "", &[(Create, Scope::Stream)], |scene| {
        let request =
            DeleteStreamRequest { stream: scene.stream.clone(), force: true, request_id: 0 };
        scene.admin.run("Stamplog/DeleteStream", &request);
        json!({"name": scene.stream})
    });
    walk.route("DELETE /api/streams/{stream}", "?force=true", &[(Manage, Scope::Stream)], nothing);
}

fn topics(walk: &mut Walk) {
    let [describe, read, write, create, manage] =
        [Describe, Read, Write, Create, Manage].map(|right| [(right, Scope::Topic)]);
    walk.route("GET /api/topics", "", &[], nothing);
    walk.route("GET /api/topics", "?stream={stream}", &[(Describe, Scope::Stream)], nothing);
    walk.route("POST /api/topics", "", &create, |scene| {
        scene.delete_topic();
        json!({"name": scene.topic()})
    });
    walk.route(&format!("GET {TOPIC_PATH}"), "", &describe, nothing);
    walk.route(&format!("PATCH {TOPIC_PATH}"), "", &manage, |_| json!({"partitions": 2}));
    walk.route(&format!("DELETE {TOPIC_PATH}"), "", &manage, nothing);
    walk.route(&format!("POST {TOPIC_PATH}/scale"), "", &manage, |scene| {
        scene.delete_topic();
        let settings =
            Some(TopicSettings { scale_by: Some(ScaleBy::Manual.into()), ..Default::default() });
        let request = CreateTopicRequest { topic: scene.topic(), settings, ..Default::default() };
        scene.admin.run("Stamplog/CreateTopic", &request);
        json!({"partitions": [0]})
    });
    walk.route(&format!("GET {TOPIC_PATH}/records"), "", &read, nothing);
    walk.route(
        &format!("POST {TOPIC_PATH}/records"),
        "",
        &write,
        |_| json!({"records": [{"value": "second"}]}),
    );
}

fn groups(walk: &mut Walk) {
    let (named, manage) = ("?name={stream}/{group}", [(Manage, Scope::Group)]);
    let stored = |body: Value| {
        move |scene: &Scene| {
            scene.store_position();
            body.clone()
        }
    };
    walk.route("GET /api/groups", "?stream={stream}", &[(Describe, Scope::Stream)], nothing);
    walk.route("GET /api/group", named, &[(Describe, Scope::Group)], stored(Value::Null));
    walk.route("DELETE /api/group", named, &manage, stored(Value::Null));
    walk.route("POST /api/group/seek", named, &manage, stored(json!({"to": "start"})));
    let reader = [(Read, Scope::Group), (Read, Scope::Topic)];
    walk.route("POST /api/group/seek", named, &reader, |_| json!({"to": "end", "topic": TOPIC}));
}
