//! A login, and the program's function that gives one.

use std::fmt;
use std::time::Duration;

/// A user name and a password or token, as [a provider](crate::ClientBuilder::credentials) gives
/// them. `Debug` hides the password.
///
/// | Service | User name | Password | [`expires_in`](Self::expires_in) |
/// |---|---|---|---|
/// | ElastiCache with IAM | The user's id | A `connect` request, presigned with the AWS SDK | The signature's validity, at most 15 minutes |
/// | Azure with Entra ID | The identity's object id | An access token from the Azure SDK | The time until the token expires |
/// | A rotated password | The ACL user, or `""` for `requirepass` | The present password | None needed |
///
/// The tests use Redis's own ACL users, and neither of those services.
///
/// ```
/// use std::time::Duration;
///
/// let credentials = lock_core::Credentials::new("locks", "s3cret").expires_in(Duration::from_secs(900));
/// assert!(!format!("{credentials:?}").contains("s3cret"));
/// ```
#[derive(Clone)]
pub struct Credentials {
    pub(crate) username: String,
    pub(crate) password: String,
    pub(crate) expires_in: Option<Duration>,
}

impl Credentials {
    /// An empty `username` logs in with the password alone, as the user `default`. A byte order
    /// mark at the start of either is dropped, since some editors put one in every file.
    pub fn new(username: impl Into<String>, password: impl Into<String>) -> Self {
        let unmarked = |text: String| text.trim_start_matches('\u{feff}').to_owned();
        Self {
            username: unmarked(username.into()),
            password: unmarked(password.into()),
            expires_in: None,
        }
    }

    /// How long they are still good for when the provider returns them. It is asked again after
    /// two thirds of that time, or three minutes before its end if that is sooner and still to come.
    /// Each client is up to a tenth earlier, at random. Every connection then logs in with the new answer.
    #[must_use]
    pub fn expires_in(mut self, time_left: Duration) -> Self {
        self.expires_in = Some(time_left);
        self
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Credentials")
            .field("username", &self.username)
            .field("expires_in", &self.expires_in)
            .finish_non_exhaustive()
    }
}
