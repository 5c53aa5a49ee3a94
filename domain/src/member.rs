//! A person in an organisation.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Aggregate, Code, Name, Refuses, Time, UserId};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Event {
    /// The text is the email address.
    MemberAdded {
        role: Role,
        #[serde(default)]
        text: String,
    },
    MemberRoleChanged {
        role: Role,
    },
    MemberSuspended {},
    MemberResumed {},
    MemberRemoved {},
    SignInLinkIssued {},
    MemberSignedIn {
        by: SignIn,
    },
    /// The password itself is kept outside the log.
    PasswordSet {},
    /// The text is the email address.
    MemberEmailChanged {
        #[serde(default)]
        text: String,
    },
    /// The text is the model.
    AgentDefaultsSet {
        provider: Option<Name>,
        text: Option<String>,
    },
    /// The text is the account's id or email address in Linear. Without it, the link is gone.
    LinearAccountLinked {
        text: Option<String>,
    },
}

#[derive(
    Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema, strum::Display, strum::EnumString,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum Role {
    Owner,
    Member,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Standing {
    Active,
    Suspended,
    Removed,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SignIn {
    Link,
    Password,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Member {
    pub email: String,
    pub role: Role,
    pub standing: Standing,
    pub provider: Option<Name>,
    pub model: Option<String>,
    pub linear_account: Option<String>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("this account is suspended")]
    Suspended,
    #[error("this account is no longer a member of the organisation")]
    Removed,
    #[error("this is the organisation's only active owner")]
    LastOwner,
}

impl Refuses for Refusal {
    fn code(&self) -> Code {
        match self {
            Self::Suspended | Self::Removed => Code::Forbidden,
            Self::LastOwner => Code::InvalidArgument,
        }
    }

    fn hint(&self) -> Option<&'static str> {
        matches!(self, Self::LastOwner).then_some("Make another member an owner first.")
    }
}

impl Aggregate for Member {
    const CATEGORY: &'static str = "member";
    type Id = UserId;
    type Event = Event;

    fn start(first: &Event, _: Time) -> Option<Self> {
        let Event::MemberAdded { role, text } = first else { return None };
        Some(Self {
            email: text.clone(),
            role: *role,
            standing: Standing::Active,
            provider: None,
            model: None,
            linear_account: None,
        })
    }

    fn apply(&mut self, event: &Event, _: Time) {
        match event {
            Event::MemberAdded { .. }
            | Event::SignInLinkIssued {}
            | Event::MemberSignedIn { .. }
            | Event::PasswordSet {} => {}
            Event::MemberRoleChanged { role } => self.role = *role,
            Event::MemberSuspended {} => self.standing = Standing::Suspended,
            Event::MemberResumed {} => self.standing = Standing::Active,
            Event::MemberRemoved {} => self.standing = Standing::Removed,
            Event::MemberEmailChanged { text } => self.email.clone_from(text),
            Event::AgentDefaultsSet { provider, text } => {
                (self.provider, self.model) = (*provider, text.clone())
            }
            Event::LinearAccountLinked { text } => self.linear_account.clone_from(text),
        }
    }
}

impl Member {
    pub fn is_active_owner(&self) -> bool {
        self.role == Role::Owner && self.standing == Standing::Active
    }

    pub fn admit(&self) -> Result<(), Refusal> {
        match self.standing {
            Standing::Active => Ok(()),
            Standing::Suspended => Err(Refusal::Suspended),
            Standing::Removed => Err(Refusal::Removed),
        }
    }

    /// `owners` counts the organisation's active owners.
    pub fn set_standing(&self, standing: Standing, owners: usize) -> Result<Vec<Event>, Refusal> {
        match standing {
            _ if standing == self.standing => Ok(vec![]),
            _ if self.standing == Standing::Removed => Err(Refusal::Removed),
            Standing::Active => Ok(vec![Event::MemberResumed {}]),
            Standing::Suspended => self.step_down(owners, Event::MemberSuspended {}),
            Standing::Removed => self.step_down(owners, Event::MemberRemoved {}),
        }
    }

    pub fn set_role(&self, role: Role, owners: usize) -> Result<Vec<Event>, Refusal> {
        if role == self.role { Ok(vec![]) } else { self.step_down(owners, Event::MemberRoleChanged { role }) }
    }

    fn step_down(&self, owners: usize, event: Event) -> Result<Vec<Event>, Refusal> {
        if self.is_active_owner() && owners <= 1 { Err(Refusal::LastOwner) } else { Ok(vec![event]) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::given;

    fn owner() -> Event {
        Event::MemberAdded { role: Role::Owner, text: "owner@example.com".into() }
    }

    #[test]
    fn the_last_owner_stays() {
        let member: Member = given([owner()]);
        assert_eq!(member.set_standing(Standing::Suspended, 1), Err(Refusal::LastOwner));
        assert_eq!(member.set_standing(Standing::Removed, 1), Err(Refusal::LastOwner));
        assert_eq!(member.set_role(Role::Member, 1), Err(Refusal::LastOwner));
        assert_eq!(member.set_standing(Standing::Removed, 2), Ok(vec![Event::MemberRemoved {}]));
    }

    #[test]
    fn removal_is_final() {
        let member: Member = given([owner(), Event::MemberRemoved {}]);
        assert_eq!(member.set_standing(Standing::Active, 1), Err(Refusal::Removed));
    }
}
