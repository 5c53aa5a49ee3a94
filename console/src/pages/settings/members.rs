//! Members and invitations.

use axum::response::Response;
use commands::{
    Result,
    admin::{
        members::{self, MemberView},
        sign_in,
    },
};
use domain::{
    UserId,
    member::{Member, Role, Standing},
};
use maud::{Markup, html};

use crate::{
    parts::{badge, copyable, field, select, sentence, table},
    visit::{Visit, go_to, unknown_action},
};

const HERE: &str = "/settings/members";

pub async fn show(visit: Visit) -> Result<Response> {
    render(&visit, html! {}).await
}

async fn render(visit: &Visit, news: Markup) -> Result<Response> {
    let all = members::list(visit.caller()).await?;
    let rows = html! {
        @for member in &all {
            tr {
                td { strong { (member.email) } }
                td { (sentence(&member.role.to_string())) }
                td { (badge(member.status)) }
                td { @if member.id == visit.caller().user { span.muted { "You" } } @else { (visit.form(&format!("{HERE}/{}", member.id), "actions", buttons(member))) } }
            }
        }
    };
    let form = html! {
        .grow { (field("Email", html! { input type="email" name="email" required; })) }
        (field("Role", select("role", "", [("member", "Member"), ("owner", "Owner")])))
        button.primary { "Invite" }
    };
    let content = html! {
        (news)
        .card { (table(&["Email", "Role", "Status", ""], rows)) }
        h2 { "Invite someone" }
        (visit.form(HERE, "card actions", form))
    };
    super::page(visit, "members", content).await
}

fn buttons(member: &MemberView) -> Markup {
    html! {
        @if member.status == Standing::Active {
            button name="do" value="link" { "Sign-in link" }
            button name="do" value="suspend" { "Suspend" }
        } @else { button name="do" value="resume" { "Resume" } }
        @if member.role == Role::Owner { button name="do" value="member" { "Make a member" } }
        @else { button name="do" value="owner" { "Make an owner" } }
        button.danger name="do" value="remove" data-confirm={ "Remove " (member.email) "? Their tokens and sessions end at once." } { "Remove" }
    }
}

async fn with_link(visit: &Visit, user: UserId) -> Result<Response> {
    let (link, member) =
        (sign_in::link(visit.caller(), user).await?, visit.caller().get::<Member>(user).await?);
    let hours = sign_in::LINK_LIFE.as_secs() / 3600;
    let news = html! {
        #new-link .notice.good.stack { strong { "Send this link to " (member.email) ". It works once, within " (hours) " hours." } (copyable(&link)) }
    };
    render(visit, news).await
}

pub async fn invite(visit: Visit) -> Result<Response> {
    with_link(&visit, members::add(visit.caller(), visit.get("email"), visit.parse("role")?).await?.id).await
}

pub async fn change(visit: Visit) -> Result<Response> {
    let (caller, user) = (visit.caller(), visit.parse("user")?);
    match visit.get("do") {
        "link" => return with_link(&visit, user).await,
        "suspend" => members::set_standing(caller, user, Standing::Suspended).await?,
        "resume" => members::set_standing(caller, user, Standing::Active).await?,
        "remove" => members::set_standing(caller, user, Standing::Removed).await?,
        "owner" | "member" => members::set_role(caller, user, visit.parse("do")?).await?,
        other => return Err(unknown_action(other)),
    };
    go_to(HERE)
}
