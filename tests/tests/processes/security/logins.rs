//! The ways to log in, and to fail at it.

use std::thread;
use std::time::{Duration, Instant};

use base64::prelude::*;
use stamplog_proto::kafka::{Code, MetadataRequest, SaslAuthenticateRequest, SaslHandshakeRequest};
use stamplog_proto::v1::*;
use stamplog_tests::{Kafka, Login, Manner, Mechanism, Refusal};

use super::grpc::{Grpc, RUNTIME, block_on};
use super::support::*;
use crate::kafka_support::{about, batch_of, outcome, record, write};
use crate::support::Fixture;

const WRONG: &str = "not-the-password";

fn topics(kafka: &mut Kafka) -> Vec<String> {
    kafka.call(&MetadataRequest::default()).topics.into_iter().flat_map(|it| it.name).collect()
}

/// Gives what the client is told.
#[track_caller]
fn assert_fails(cluster: &Fixture, login: Login) -> String {
    let mut kafka = cluster.kafka(0);
    let message = match login.run(&mut kafka) {
        Err(Refusal::Told(Code::SASL_AUTHENTICATION_FAILED, message)) => message,
        Err(Refusal::Closed) if login.manner == Manner::Bare => String::new(),
        other => panic!("{login:?} ends with {other:?}"),
    };
    assert_eq!(kafka.read_frame(), None, "a connection has one attempt");
    assert!(!message.contains(login.secret), "{message}");
    message
}

#[test]
fn kafka_logs_in_with_every_mechanism_and_sees_its_home_stream() {
    let (cluster, admin) = Fixture::secure(1, "");
    admin.add_stream("shop");
    admin.add_topic("shop/orders");
    admin.add_topic("outside");
    let ann = user_with_password("ann", &["write cluster"]);
    let ann = admin.add_user(CreateUserRequest { home_stream: "shop".into(), ..ann });
    for mechanism in Mechanism::ALL {
        for manner in [Manner::Usual, Manner::Bare, Manner::RepeatedNonce] {
            for secret in [PASSWORD, &ann.token] {
                let (login, mut kafka) =
                    (Login { mechanism, manner, user: "ann", secret }, cluster.kafka(0));
                assert_eq!(login.run(&mut kafka), Ok(()), "{login:?}");
                assert_eq!(topics(&mut kafka), ["orders"]);
            }
        }
    }

    let mut kafka = cluster.kafka_as(0, &ann);
    let mut produce =
        |topic| outcome(&kafka.call(&write(topic, batch_of(&[record("x", 1)], None))));
    assert_eq!(produce("orders"), (Code::NONE, 0));
    assert_eq!(produce("outside").0, Code::UNKNOWN_TOPIC_OR_PARTITION);
    assert_ne!(produce("default/outside").0, Code::NONE);
    assert_eq!(
        (cluster.consume("shop/orders"), cluster.consume("outside")),
        ("x\n".into(), "".into())
    );

    let home_stream = Some("default".into());
    admin.run("Users/AlterUser", &AlterUserRequest { home_stream, ..change_of("ann") });
    assert_eq!(kafka.try_call(&about(&["orders"])), None);
    assert_eq!(topics(&mut cluster.kafka_as(0, &ann)), ["outside"]);

    wrong_credentials_are_refused_alike(&cluster, &admin, &ann);
    a_login_out_of_order_is_refused(&cluster, &ann);
    headers_that_are_no_login_are_refused(&admin, &ann);
}

fn wrong_credentials_are_refused_alike(cluster: &Fixture, admin: &Grpc, ann: &Account) {
    // Each failure delays the next under that name, so they are spread over names.
    for mechanism in Mechanism::ALL {
        let name = |role| format!("{role}-{}", mechanism.name());
        let (known, stranger) = (name("known"), name("stranger"));
        admin.run("Users/CreateUser", &user_with_password(&known, &[]));
        let told = assert_fails(cluster, Login::new(mechanism, &known, WRONG));
        let unknown = assert_fails(cluster, Login::new(mechanism, &stranger, WRONG));
        assert_eq!(told.replace(&known, &stranger), unknown, "it tells who exists");
        assert_fails(cluster, Login::new(mechanism, &known, &ann.token));

        let robot = admin.add_user(user(&name("robot"), &[])).name;
        let login = Login::new(mechanism, &robot, PASSWORD);
        assert_fails(cluster, Login { manner: Manner::Bare, ..login });
    }

    let careful = CreateUserRequest { no_scram: true, ..user_with_password("careful", &[]) };
    let token = admin.add_user(careful).token;
    assert_fails(cluster, Login::new(Mechanism::ScramSha256, "careful", PASSWORD));
    for (mechanism, secret) in [(Mechanism::Plain, PASSWORD), (Mechanism::ScramSha512, &token)] {
        Login::new(mechanism, "careful", secret).run(&mut cluster.kafka(0)).unwrap();
    }
}

fn a_login_out_of_order_is_refused(cluster: &Fixture, ann: &Account) {
    let handshake = |mechanism: &str| SaslHandshakeRequest { mechanism: mechanism.into() };
    let mut answer = cluster.kafka(0).call(&handshake("GSSAPI"));
    answer.mechanisms.sort();
    assert_eq!(answer.error_code, Code::UNSUPPORTED_SASL_MECHANISM);
    assert_eq!(answer.mechanisms, Mechanism::ALL.map(Mechanism::name));

    let plain = |acting_as| SaslAuthenticateRequest {
        bytes: format!("{acting_as}\0ann\0{}", ann.token).into(),
    };
    assert_eq!(cluster.kafka(0).try_call(&plain("")), None);
    let again = cluster.kafka_as(0, ann).call(&handshake("PLAIN"));
    assert_eq!(again.error_code, Code::ILLEGAL_SASL_STATE);
    for (acting_as, code) in [("ann", Code::NONE), ("admin", Code::SASL_AUTHENTICATION_FAILED)] {
        let mut kafka = cluster.kafka(0);
        kafka.call(&handshake("PLAIN"));
        assert_eq!(kafka.call(&plain(acting_as)).error_code, code);
    }

    // SCRAM's first answer is no login yet.
    let mut kafka = cluster.kafka(0);
    kafka.call(&handshake("SCRAM-SHA-256"));
    let first = SaslAuthenticateRequest { bytes: "n,,n=ann,r=0123456789abcdef".into() };
    assert_eq!(kafka.call(&first).error_code, Code::NONE);
    assert_eq!(kafka.try_call(&MetadataRequest::default()), None);
}

fn headers_that_are_no_login_are_refused(admin: &Grpc, ann: &Account) {
    let token = &ann.token;
    for login in [token.clone(), format!("ann:{token}"), format!("ann:{PASSWORD}")] {
        assert_eq!(admin.with(&login).describe_user("").name, "ann");
    }
    let basic = |text: &str| format!("Basic {}", BASE64_STANDARD.encode(text));
    for header in [
        "".into(),
        "Bearer ".into(),
        "Basic !".into(),
        token.clone(),
        format!("Bearer {}", &token[..token.len() - 1]),
        format!("Bearer {PASSWORD}"),
        basic("ann"),
        basic("ann:"),
        basic(&format!("admin:{token}")),
    ] {
        // The connection is one on which others have logged in.
        let mut caller = admin.clone();
        caller.authorization = Some(header.clone());
        assert_eq!(caller.login_refusal(), UNKNOWN, "{header}");
    }
}

#[test]
fn failed_logins_are_slowed_and_keep_no_token_waiting() {
    let (cluster, admin) = Fixture::secure(1, "");
    let ann = admin.add_user(user_with_password("ann", &[]));
    admin.run("Users/CreateUser", &user_with_password("bob", &[]));
    // The delays between four attempts: 100, 200 and 400 ms.
    let least = Duration::from_millis(700);

    // SCRAM costs the node next to nothing, and more connections are no way around the delays.
    thread::scope(|scope| {
        for name in ["bob", "stranger"] {
            let cluster = &cluster;
            scope.spawn(move || {
                let (began, login) =
                    (Instant::now(), Login::new(Mechanism::ScramSha256, name, WRONG));
                thread::scope(|scope| {
                    for _ in 0..4 {
                        scope.spawn(|| assert_fails(cluster, login));
                    }
                });
                assert!(began.elapsed() >= least, "{name}: {:?}", began.elapsed());
            });
        }
    });
    assert_eq!(cluster.grpc(0, &format!("bob:{PASSWORD}")).login_refusal(), None);

    // A token that joined this queue would wait for most of them.
    let began = Instant::now();
    let (failed, mut failures) = tokio::sync::mpsc::unbounded_channel();
    for guess in 0..32 {
        let (guesser, failed) = (cluster.grpc(0, &format!("ann:{WRONG}-{guess}")), failed.clone());
        RUNTIME.spawn(async move {
            let answer = guesser.ask("Users/DescribeUser", &DescribeUserRequest::default()).await;
            // The test does not wait for all.
            let _ = failed.send(answer.map_err(|error| error.code()));
        });
    }
    for _ in 0..4 {
        assert_eq!(block_on(failures.recv()), Some(Err(ErrorCode::Unauthenticated)));
    }
    assert!(began.elapsed() >= least, "{:?}", began.elapsed());
    for login in [ann.token.clone(), format!("ann:{}", ann.token), format!("bob:{PASSWORD}")] {
        assert_eq!(cluster.grpc(0, &login).login_refusal(), None);
    }
    cluster.kafka_as(0, &ann);
    assert!(failures.len() < 20, "the token has waited for {} more guesses", failures.len());
}

#[test]
fn without_auth_nobody_needs_a_login_but_one_that_is_given_counts() {
    let cluster = Fixture::healthy(1);
    let nobody = cluster.grpc(0, "");
    nobody.add_topic("orders");
    let ann = nobody.add_user(user("ann", &["describe topic orders"]));
    assert_eq!(nobody.with(&ann.token).refusal("Stamplog/Append", &append("orders", "x")), DENIED);
    assert_eq!(nobody.with(&format!("ann:{WRONG}")).login_refusal(), UNKNOWN);

    let request = write("orders", batch_of(&[record("x", 1)], None));
    assert_eq!(outcome(&cluster.kafka(0).call(&request)), (Code::NONE, 0));
    let refused = cluster.kafka_as(0, &ann).call(&request);
    assert_eq!(outcome(&refused).0, Code::TOPIC_AUTHORIZATION_FAILED);
    assert_fails(&cluster, Login::new(Mechanism::Plain, "ann", WRONG));
}
