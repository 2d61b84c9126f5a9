//! Changes of topics for clients that neither retry nor notice a rival's change.

use std::time::Duration;

use stamplog_proto::name::TopicName;
use stamplog_proto::v1::{AlterTopicRequest, Error, ErrorCode};
use tokio::time::{Instant, sleep, timeout_at};

use super::{Broker, Extras};
use crate::machine::Topic;

const RETRY: Duration = Duration::from_millis(50);

/// The alteration that a topic needs, if it needs one, or the caller's own reason to refuse.
pub(crate) type Revision<E> = Result<Option<(AlterTopicRequest, Extras)>, E>;

/// Repeats a call for as long as there is no controller. A change must keep its request id.
pub(crate) async fn persist<T, F: Future<Output = Result<T, Error>>>(
    deadline: Instant,
    call: impl Fn() -> F,
) -> Result<T, Error> {
    let mut last = Error::new(ErrorCode::OutcomeUnknown, "the request's time is up");
    while Instant::now() < deadline {
        match timeout_at(deadline, call()).await {
            Ok(Err(error))
                if matches!(error.code(), ErrorCode::Unavailable | ErrorCode::OutcomeUnknown) =>
            {
                last = error;
            }
            Ok(result) => return result,
            Err(_) => break,
        }
        sleep(RETRY).await;
    }
    Err(last)
}

impl Broker {
    /// Alters a topic as `plan` says. The plan is made anew if another change comes first, so
    /// neither is lost. The inner error is the plan's.
    pub(crate) async fn revise_topic<E>(
        &self,
        name: &TopicName,
        deadline: Instant,
        plan: impl Fn(&Topic) -> Revision<E>,
    ) -> Result<Result<(), E>, Error> {
        let name = name.to_string();
        loop {
            let topic = persist(deadline, || self.topic_named(&name)).await?;
            let (request, extras) = match plan(&topic) {
                Ok(Some(alteration)) => alteration,
                unaltered => return Ok(unaltered.map(drop)),
            };
            let request_id = self.new_request_id();
            let request = AlterTopicRequest { topic: name.clone(), request_id, ..request };
            let extras = Extras { version: Some(topic.version), ..extras };
            let alter = || self.alter_topic_with(request.clone(), extras.clone());
            match persist(deadline, alter).await {
                Err(error) if error.code() == ErrorCode::Fenced => {}
                result => return result.map(|_| Ok(())),
            }
        }
    }
}
