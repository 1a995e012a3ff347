//! Operations on the caller's own account.

use pepsi_directory::account::PasswordHash;
use pepsi_operation::{Call, Failure, Notice, Operation, Route, Verbatim, request};
use pepsi_pipeline::Registry;
use pepsi_web::console::Caller;

pub fn register(registry: &mut Registry) {
    Show::register(registry);
    ChangePassword::register(registry);
}

request! {
    /// Tells whose token this is.
    pub struct Show {}
}

impl Operation for Show {
    const ROUTE: Route = Route::get("/account").for_users();
    type Response = Caller;

    async fn run(self, call: &Call) -> Result<Caller, Failure> {
        Ok(Caller::of(call.user()?))
    }
}

request! {
    /// Changes the caller's password.
    pub struct ChangePassword {
        /// The present one.
        password: Verbatim,
        new_password: Verbatim,
        new_password_again: Verbatim,
        /// If the account has a second factor.
        code: Option<String>,
    }
}

impl Operation for ChangePassword {
    const ROUTE: Route = Route::post("/account/password").for_users();
    type Response = Notice;

    async fn run(self, call: &Call) -> Result<Notice, Failure> {
        if self.new_password.0 != self.new_password_again.0 {
            return Err(Failure::invalid("The two new passwords differ.").at("new_password_again"));
        }
        call.check_password(&self.password.0).await.map_err(|it| it.at("password"))?;
        let hash = PasswordHash::new(&self.new_password.0).await;
        let hash = hash.map_err(|why| {
            Failure::invalid(format!("Choose another password: {why}.")).at("new_password")
        })?;
        call.check_code(self.code.as_deref()).await?;
        call.set_object(&call.user()?.address);
        let remark = crate::users::set_password(call, &call.user()?.login, &hash).await?;
        Ok(Notice::new(format!("The password is changed. Log in with the new one.{remark}")))
    }
}
