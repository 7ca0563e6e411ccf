pub mod deploy;
pub mod inspect;
pub mod join;
pub mod run;
pub mod status;
pub mod up;
