pub mod cluster;
pub mod cluster_status;
pub mod collect;
pub mod dispatch;
pub mod dispatch_status;
pub mod execution;
pub mod service;
