pub mod canary;
mod deleting;
mod distribution;
mod endurance;
mod preview;
mod proving;
mod rollback;
mod verdicts;
