//! The first administrator. There is no default password.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use stamplog_proto::peer::user_change::Step;
use stamplog_proto::v1::{AlterUserRequest, CreateUserRequest, Error, ErrorCode};
use tokio::time::{Instant, sleep};

use super::FIRST_ADMINISTRATOR as NAME;
use crate::broker::{Broker, Permit, persist};
use crate::machine::administration;
use crate::security::credentials::printable;
use crate::security::random_bytes;

/// Lets a node that was given a password come first.
const BEFORE_GENERATING: Duration = Duration::from_secs(2);

/// For as long as the node runs.
const PATIENCE: Duration = Duration::from_secs(u32::MAX as u64);

impl Broker {
    pub(crate) async fn ensure_administrator(self: Arc<Self>) {
        let (security, deadline) = (&self.config().security, Instant::now() + PATIENCE);
        let made = match &security.admin_password {
            Some(password) if security.reset_admin => self.reset(password.expose(), deadline).await,
            Some(password) => self.make_first(password.expose(), deadline).await.map(drop),
            None if security.auth => self.generate(deadline).await,
            None => Ok(()),
        };
        self.is_making_administrator.store(false, Relaxed);
        if let Err(error) = made {
            tracing::error!("cannot make the user {NAME}: {}", error.message);
        }
    }

    async fn has_administrator(&self, deadline: Instant) -> Result<bool, Error> {
        Ok(persist(deadline, || self.confirm_users()).await?.users().has_administrator())
    }

    fn administrator(&self, password: &str) -> CreateUserRequest {
        CreateUserRequest {
            user: NAME.into(),
            password: Some(password.into()),
            permissions: vec![administration()],
            request_id: self.new_request_id(),
            ..CreateUserRequest::default()
        }
    }

    /// Says whether this node's password is the one.
    async fn make_first(&self, password: &str, deadline: Instant) -> Result<bool, Error> {
        if self.has_administrator(deadline).await? {
            return Ok(false);
        }
        let request = self.administrator(password);
        let (id, user) = (request.request_id, self.new_user(request).await?);
        let create =
            || self.change_user(&Permit::UNLIMITED, id, 0, Step::CreateFirst(user.clone()));
        match persist(deadline, create).await {
            Ok(_) => tracing::info!("made the first administrator, {NAME}"),
            Err(error) if error.code() == ErrorCode::UserExists => return Ok(false),
            Err(error) => return Err(error),
        }
        Ok(true)
    }

    async fn generate(&self, deadline: Instant) -> Result<(), Error> {
        while !self.has_administrator(deadline).await? {
            sleep(BEFORE_GENERATING).await;
            let password = printable(&random_bytes::<18>(&*self.context.environment));
            if self.controller() == Some(self.context.id())
                && self.make_first(&password, deadline).await?
            {
                // The log goes to standard error, and is often kept and shared.
                let _ = writeln!(io::stdout(), "The password of the user {NAME} is: {password}");
                tracing::warn!(
                    "the password of {NAME} was written to standard output, and is not shown again; \
                     if it is lost, start a node with reset-admin and admin-password-file"
                );
            }
        }
        Ok(())
    }

    async fn reset(&self, password: &str, deadline: Instant) -> Result<(), Error> {
        let catalog = persist(deadline, || self.confirm_users()).await?;
        let create = self.administrator(password);
        match catalog.users().named(NAME) {
            Ok(user) => {
                let CreateUserRequest { password, permissions: grant, request_id, .. } = create;
                let alter = AlterUserRequest { password, grant, request_id, ..Default::default() };
                persist(deadline, || self.alter_this_user(&Permit::UNLIMITED, user, alter.clone()))
                    .await?
            }
            Err(_) => {
                persist(deadline, || self.create_user(&Permit::UNLIMITED, create.clone())).await?
            }
        };
        tracing::warn!("reset the user {NAME}; remove reset-admin before the next start");
        Ok(())
    }
}
