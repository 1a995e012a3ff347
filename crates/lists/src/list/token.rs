//! The signed tokens in a list's addresses and links.
//!
//! A token is a reference, such as a member's id, and then a signature over that and its purpose.
//! It does not name the list, so whoever looks the reference up must compare that. It lasts as long
//! as what it refers to.

use pepsi_config::choice;
use pepsi_mail::Address;
use pepsi_pipeline::Site;
use pepsi_store::Store;
use pepsi_store::secret::{Error, Secret};

use super::{Descriptor, List, ListAddress, Member, Role};

/// A reference has at most so many digits and lower-case letters, so that it fits in an address.
pub const MAX_REFERENCE_LENGTH: usize = 22;
const SIGNATURE_LENGTH: usize = 8;

choice! {
    /// A token for one purpose is of no use for another. The word is also in the path of its page.
    pub enum TokenKind {
        Confirm = "confirm",
        Moderate = "moderate",
        Return = "return",
        /// The member's own page, and leaving by one click.
        Member = "member",
        /// A member's reading of the web archive.
        Reader = "reader",
    }
}

/// Making one reads nothing.
pub struct Tokens(Secret);

impl Default for Tokens {
    fn default() -> Self {
        Self(Secret::named("list"))
    }
}

impl Tokens {
    pub fn secret(&self) -> &Secret {
        &self.0
    }

    pub async fn sign(
        &self,
        store: &Store,
        purpose: TokenKind,
        reference: &str,
    ) -> Result<String, Error> {
        Ok(reference.to_owned() + &self.0.token(store, &[purpose.as_str(), reference]).await?)
    }

    /// The reference in `token`, if we signed it for `purpose`.
    pub async fn open(
        &self,
        store: &Store,
        purpose: TokenKind,
        token: &str,
    ) -> Result<Option<String>, Error> {
        let parts = token.split_at_checked(token.len().saturating_sub(SIGNATURE_LENGTH));
        let Some((reference, signature)) = parts else { return Ok(None) };
        let is_ours = self.0.verify(store, &[purpose.as_str(), reference], signature).await?;
        Ok(is_ours.then(|| reference.to_lowercase()))
    }

    /// The list's address for `role`, with a token for `reference` if the role has one. With
    /// [`Role::Return`] and a member's id, this is the sender of that member's copy.
    pub async fn address(
        &self,
        store: &Store,
        list: &List,
        role: Role,
        reference: &str,
    ) -> Result<Address, Error> {
        let Some(purpose) = TokenKind::of(role) else { return Ok(list.address_for(role)) };
        let token = self.sign(store, purpose, reference).await?;
        Ok(list.address_with(role, &format!("+{token}")))
    }

    /// The page for `purpose`, with a token for `reference`, if there is a `PUBLIC_URL`.
    pub async fn link(
        &self,
        store: &Store,
        site: &Site,
        purpose: TokenKind,
        reference: &str,
    ) -> Result<Option<String>, Error> {
        let Some(url) = &site.public_url else { return Ok(None) };
        let token = self.sign(store, purpose, reference).await?;
        Ok(Some(format!("{url}/list/{purpose}/{token}")))
    }

    /// A member's way into the web archive, if the list has one.
    pub async fn archive_link(
        &self,
        store: &Store,
        site: &Site,
        list: &List,
        member: &Member,
    ) -> Result<Option<String>, Error> {
        let Some(url) = list.archive_url(site) else { return Ok(None) };
        Ok(Some(format!("{url}?reader={}", self.sign(store, TokenKind::Reader, &member.id).await?)))
    }

    /// The descriptor for mail to an address, unless its token is missing or forged. Any other
    /// `+detail` is refused too: it is a command or a return for some other list manager, and no post.
    pub async fn admit(
        &self,
        store: &Store,
        ListAddress { list, role, detail }: &ListAddress,
    ) -> Result<Option<Descriptor>, Error> {
        Ok(match (TokenKind::of(*role), detail) {
            (None, None) => Some(list.descriptor(*role, None)),
            (Some(purpose), Some(token)) => {
                let reference = self.open(store, purpose, token).await?;
                reference.map(|reference| list.descriptor(*role, Some(reference)))
            }
            _ => None,
        })
    }
}

impl TokenKind {
    fn of(role: Role) -> Option<Self> {
        match role {
            Role::Confirm => Some(Self::Confirm),
            Role::Moderate => Some(Self::Moderate),
            Role::Return => Some(Self::Return),
            Role::Post | Role::Request | Role::Subscribe | Role::Unsubscribe | Role::Owner => None,
        }
    }
}
