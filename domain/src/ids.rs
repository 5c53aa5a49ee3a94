//! Prefixed ids. Those made from version 7 UUIDs sort by age.

use uuid::Uuid;

/// An id that can be minted.
pub trait Id: Copy {
    fn from_uuid(uuid: Uuid) -> Self;
}

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident $prefix:literal;)*) => {$(
        crate::values::word! {
            $(#[$doc])*
            $name, 48, concat!("^", $prefix, "[0-9a-z_-]+$"), concat!("an id that starts with ", $prefix),
            |word| word.strip_prefix($prefix).is_some_and(|rest| crate::values::made_of(rest, "_-"))
        }

        impl Id for $name {
            fn from_uuid(uuid: Uuid) -> Self {
                let digits = data_encoding::BASE32_DNSSEC.encode(uuid.as_bytes());
                [$prefix, &digits].concat().parse().expect("base 32 digits make a valid id")
            }
        }
    )*};
}

ids! {
    OrgId "org_";
    UserId "user_";
    RepoId "repo_";
    TokenId "tok_";
    WorkerId "worker_";
    /// A task, which the tools call a worktree.
    TaskId "wt_";
    /// A conversation with an agent.
    ChatId "chat_";
    MessageId "msg_";
    /// Content captured for a commit.
    PreparationId "prep_";
    /// One claim of a conversation by a worker. It is the fence: reports under another id are refused.
    RunId "run_";
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_sort_as_their_uuids_do() {
        let ids = [1, 9, 10, 31, 32, 1 << 70, u128::MAX].map(|n| TaskId::from_uuid(Uuid::from_u128(n)));
        assert!(ids.is_sorted());
    }

    #[test]
    fn pasted_ids_are_read_and_wrong_kinds_named() {
        assert_eq!(" WT_Ab1\r\n".parse::<TaskId>().unwrap().as_str(), "wt_ab1");
        for bad in ["chat_ab1", "wt_", "wt_../x", "wt_\u{e9}", &format!("wt_{}", "a".repeat(99))] {
            assert!(bad.parse::<TaskId>().unwrap_err().message.contains("starts with wt_"), "{bad}");
        }
    }
}
