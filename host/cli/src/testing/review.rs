//! A case's question to a policy.

use anyhow::Result;
use serde_json::json;
use wasmfleet_clusters::{Deletion, Mutation, Write};
use wasmfleet_engine::api::{ADMISSION, Attachment};
use wasmfleet_engine::harness::Verdict as Given;
use wasmfleet_engine::yaml_diff;

use super::case::{Case, Review, Verdict};
use super::expectation::mismatch;
use super::run::Run;
use super::world::blame;

/// What is wrong with the verdict, if anything is.
pub async fn check(run: &mut Run<'_>, case: &Case, attachments: &[Attachment]) -> Result<Option<String>> {
    let Some((review, expected)) = &case.review else { return Ok(None) };
    let at = case.document.at("review");
    let is_meant = |attachment: &&Attachment| {
        review.policy.iter().all(|name| *name == attachment.name)
            && review.point.iter().all(|point| *point == attachment.point)
    };
    let meant: Vec<_> = attachments.iter().filter(is_meant).collect();
    let given = match meant[..] {
        [_, ..] if review.context.is_none() && meant.iter().all(|attachment| attachment.point == ADMISSION) => {
            admit(run, review).await.map_err(|error| blame(&at.at("object"), error))?
        }
        [attachment] => {
            run.session.review(attachment, review.object.clone(), review.context.as_ref().unwrap_or(&json!({}))).await?
        }
        _ => {
            let known: Vec<_> =
                attachments.iter().map(|attachment| format!("{} at {}", attachment.name, attachment.point)).collect();
            return Err(at.error(format_args!(
                "its policy and point have to pick one of the Module's attachments: [{}]",
                known.join(", ")
            )));
        }
    };
    let reviews = run.session.reports();
    let hint =
        if reviews.is_empty() { "No policy was asked, since the request fits no attachment's match.\n" } else { "" };
    run.reports.extend(reviews);
    Ok(difference(expected, given).map(|diff| {
        format!("{}: the verdict differs (- expected, + found)\n{diff}{hint}", case.document.at("verdict"))
    }))
}

fn difference(expected: &Verdict, given: Given) -> Option<String> {
    let expected = match (expected, &given) {
        (Verdict::Allow, Given::Allow) => return None,
        (Verdict::Deny(part), Given::Deny(text)) | (Verdict::Error(part), Given::Failed { cause: text, .. })
            if text.contains(part) =>
        {
            return None;
        }
        (Verdict::Change(pattern), Given::Change(object)) => return mismatch(object, pattern),
        (Verdict::Allow, _) => json!("allow"),
        (Verdict::Deny(part), _) => json!({"deny": part}),
        (Verdict::Change(pattern), _) => json!({"change": pattern}),
        (Verdict::Error(part), _) => json!({"error": part}),
    };
    let given = match given {
        Given::Allow => json!("allow"),
        Given::Deny(reason) => json!({"deny": reason}),
        Given::Change(object) => json!({"change": object}),
        Given::Failed { cause, .. } => json!({"error": cause}),
    };
    Some(yaml_diff(&expected, &given))
}

/// A dry run through the API server, so that the attachments' matches and the server's defaults count too.
async fn admit(run: &mut Run<'_>, review: &Review) -> Result<Given> {
    anyhow::ensure!(review.object["metadata"].is_object(), "it needs an apiVersion, a kind and metadata");
    let (objects, mut write) = run.world.prepare(&run.world.user.clone(), &review.object).await?;
    if review.delete {
        write.mutation = Mutation::Delete(Deletion::default());
    }
    run.reports.extend(run.session.reports());
    let answer = objects.send(Write { dry_run: true, ..write }).await;
    let refusal = answer.as_ref().err().map(ToString::to_string).unwrap_or_default();
    let words = refusal
        .split_once("denied the request: the policy ")
        .and_then(|(_, words)| words.split_once(' '))
        .map_or("", |(_, words)| words);
    Ok(match (words.strip_prefix("denies this: "), words.strip_prefix("failed: ")) {
        (Some(reason), _) => Given::Deny(reason.into()),
        (_, Some(cause)) => Given::Failed { cause: cause.into(), by_outage: false },
        _ if run.session.has_changed_an_object() => Given::Change(answer?),
        _ => answer.map(|_| Given::Allow)?,
    })
}
