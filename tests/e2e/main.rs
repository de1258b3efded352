//! End-to-end tests of the image, installed by the chart in the sandbox cluster.
//!
//! `make test` runs them. Each test has a namespace of its own, so they run side by side.
#![cfg(test)]

mod admission;
mod busy_node;
mod chaos_mesh_clients;
mod chart;
mod checks;
mod cli;
mod dashboard;
mod deletion;
mod dns;
mod examples;
mod failures;
mod grpc;
mod harness;
mod http;
mod lifecycle;
mod live;
mod manual;
mod migration;
mod neighbours;
mod network;
mod on_call;
mod platforms;
mod pod_failure;
mod pods;
mod pools;
mod precision;
mod programs;
mod relisting;
mod safety;
mod scale;
mod schedules;
mod services;
mod stress;
mod teardown;
mod tenancy;
mod unreadable;
mod verdicts;
mod workers;
mod workflows;
