/// Makes the crate a guest. It takes a `fn(&Config) -> Result<Module<'_>>`, where `Config` is any type that serde
/// can read from the Module's `spec.config`. An `Err` refuses that config.
#[macro_export]
macro_rules! export {
    ($module:path) => {
        const _: () = {
            use $crate::bindings::exports::wasmfleet::guest as exports;

            #[allow(dead_code, reason = "a native build, for unit tests, exports nothing")]
            struct Guest;

            #[allow(dead_code, reason = "as above")]
            impl exports::module::Guest for Guest {
                fn describe(config: String) -> ::core::result::Result<String, String> {
                    $crate::glue::describe($module, &config)
                }
            }

            impl exports::reconciler::Guest for Guest {
                fn reconcile(
                    request: exports::reconciler::Request,
                ) -> ::core::result::Result<exports::reconciler::Success, exports::reconciler::Failure> {
                    $crate::glue::reconcile($module, request)
                }
            }

            impl exports::reviewer::Guest for Guest {
                fn review(
                    request: exports::reviewer::Request,
                ) -> ::core::result::Result<exports::reviewer::Verdict, String> {
                    $crate::glue::review($module, request)
                }
            }

            #[cfg(target_family = "wasm")]
    $crate::bindings::export_guest!(Guest with_types_in $crate::bindings);
        };
    };
}

/// Makes the crate a guest with one policy, named after its function, and these [`Attachment`](crate::Attachment)s.
///
/// ```
/// use wasmfleet_sdk::points::{self, Member, Placing};
/// use wasmfleet_sdk::{Attachment, Result, Review, Verdict};
///
/// fn production_only(mut review: Review<Vec<Member>, Placing>) -> Result<Verdict<Vec<Member>>> {
///     review.object.retain(|member| member.labels.get("stage").is_some_and(|stage| stage == "production"));
///     Ok(Verdict::Change(review.object))
/// }
/// wasmfleet_sdk::export_policy!(production_only, Attachment::at(points::FLEET_CLUSTERS));
/// ```
#[macro_export]
macro_rules! export_policy {
    ($review:ident $(, $attachment:expr)* $(,)?) => {
        const _: () = {
            fn module_of_one_policy(_: &$crate::NoConfig) -> $crate::Result<$crate::Module<'_>> {
                let policy = $crate::Policy::new(&stringify!($review).replace('_', "-"), $review)$(.attach($attachment))*;
                Ok($crate::Module::new().policy(policy))
            }
            $crate::export!(module_of_one_policy);
        };
    };
}

/// The functions that the expansion of [`export!`] calls.
#[allow(missing_docs, reason = "not part of the API")]
pub mod glue {
    use std::time::Duration;

    use serde::de::DeserializeOwned;

    use crate::bindings::exports::wasmfleet::guest::reconciler::{Failure, Request, Success};
    use crate::bindings::exports::wasmfleet::guest::reviewer;
    use crate::decode::decode_config;
    use crate::{Error, Module, Result, log};

    type Build<C> = for<'a> fn(&'a C) -> Result<Module<'a>>;

    pub fn describe<C: DeserializeOwned>(build: Build<C>, config: &str) -> Result<String, String> {
        report_panics();
        let describe = || Ok::<_, Error>(serde_json::to_string(&build(&decode_config(config)?)?)?);
        describe().map_err(|error| error.to_string())
    }

    pub fn reconcile<C: DeserializeOwned>(build: Build<C>, request: Request) -> Result<Success, Failure> {
        report_panics();
        let reconcile = || {
            let config = decode_config(&request.config)?;
            let module = build(&config)?;
            let controller = module.controllers.iter().find(|controller| controller.name == request.controller);
            (controller.ok_or_else(|| Error::new("the module has no such controller"))?.reconcile)(request)
        };
        let millis = |duration: Duration| duration.as_millis().try_into().unwrap_or(u64::MAX);
        match reconcile() {
            Ok(next) => Ok(Success {
                again_in_ms: next.after.map(millis),
                memo: next.memo.map(|memo| memo.to_string()),
                options: None,
            }),
            Err(error) => Err(Failure {
                message: error.to_string(),
                terminal: error.terminal,
                within_ms: error.within.map(millis),
                options: None,
            }),
        }
    }

    pub fn review<C: DeserializeOwned>(
        build: Build<C>,
        request: reviewer::Request,
    ) -> Result<reviewer::Verdict, String> {
        report_panics();
        let review = || {
            let config = decode_config(&request.config)?;
            let module = build(&config)?;
            let policy = module.policies.iter().find(|policy| policy.name == request.policy);
            (policy.ok_or_else(|| Error::new("the module has no such policy"))?.review)(request)
        };
        review().map_err(|error| error.to_string())
    }

    /// The host reports an error line that comes right before a trap as its cause.
    fn report_panics() {
        std::panic::set_hook(Box::new(|panic| log::error(panic.to_string().replacen(":\n", ": ", 1))));
    }
}
