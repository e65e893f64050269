//! For a user with no policy file: the flag behind each setting that a message names.
//!
//! The runner words a failed step's remedies in flags itself. Its other errors, and git's, name
//! keys of the policy and fields of the request, and each of those gets a note here. The message
//! is not trusted: only fixed text is printed, and the name of a limit that the policy accepts.

use std::path::Path;

use clap::ArgMatches;
use sandstep_policy::{Policy, Problem};

use crate::terminal;

/// Words of a message, and what they mean in flags.
const ADVICE: [(&str, &str); 26] = [
    ("egress list", "allow each host with --allow-host HOST"),
    ("a string of its own", "repeat --allow-host for each host"),
    (
        "`egress = []`",
        "only a policy file can allow every public host; give one with --policy FILE",
    ),
    ("secrets in the policy", "only a policy file has secrets; give one with --policy FILE"),
    (
        "credentials in the policy",
        "only a policy file has credentials; give one with --policy FILE",
    ),
    ("image_users", "only a policy file has image_users; give one with --policy FILE"),
    ("connection's url", "the connection's url is --repo URL_OR_PATH"),
    ("base_branch", "base_branch is --base-branch BRANCH"),
    ("token_file", "token_file is --token-file FILE"),
    ("token_username", "token_username is --token-username NAME"),
    ("ssh_key_file", "ssh_key_file is --ssh-key-file FILE"),
    ("known_hosts_file", "known_hosts_file is --known-hosts-file FILE"),
    ("ca_file", "ca_file is --extra-ca-file FILE, or --ca-file FILE for the repository alone"),
    ("network.proxy", "network.proxy is --proxy URL"),
    ("no_proxy", "no_proxy is --no-proxy LIST"),
    ("proxy_auth_file", "proxy_auth_file is --proxy-auth-file FILE"),
    ("inputFile", "inputFile is --input-file"),
    ("timeoutMs", "timeoutMs is --timeout DURATION"),
    (
        "readyTimeoutMs",
        "readyTimeoutMs is --ready-timeout DURATION, or --service-timeout NAME:DURATION",
    ),
    ("its \"memory\"", "a service's memory is --service-memory NAME:SIZE"),
    ("add one to the policy", "allow each submodule with --allow-submodule URL"),
    ("\"lfs\": true", "\"lfs\": true is --lfs"),
    ("lfs_hosts", "lfs_hosts is --allow-lfs-host HOST"),
    ("expectedSha", "expectedSha is --expected-sha HEX"),
    ("requestPath", "requestPath is --request-path PATH"),
    ("readinessPath", "readinessPath is --readiness-path PATH"),
];

/// Whether the command runs steps under a policy that is made from its flags.
pub fn applies_to(matches: &ArgMatches) -> bool {
    let Some(("shell" | "container" | "run", flags)) = matches.subcommand() else { return false };
    !flags.contains_id("socket") && !flags.contains_id("policy")
}

/// Prints a note for each setting that the message names.
pub fn give(message: &str) {
    for (_, advice) in ADVICE.iter().filter(|(words, _)| message.contains(words)) {
        terminal::note(format_args!("with flags: {advice}"));
    }
    if let Some(key) = limit_in(message) {
        terminal::note(format_args!("with flags: limits.{key} is --limit {key}=VALUE"));
    }
}

/// The first key of `[limits]` that the message names.
fn limit_in(message: &str) -> Option<&str> {
    let is_in_a_key = |character: char| character.is_ascii_lowercase() || character == '_';
    let after_each_mention = message.split("limits.").skip(1);
    let mut keys = after_each_mention.filter_map(|rest| rest.split(|c| !is_in_a_key(c)).next());
    keys.find(|key| is_a_limit(key))
}

/// The policy objects to the value of a limit that it knows, and to the key of any other.
fn is_a_limit(key: &str) -> bool {
    let outcome = Policy::parse(&format!("version = 1\nlimits.{key} = false"), Path::new("."));
    outcome.is_err_and(|error| matches!(error.problem(), Problem::Limit { .. }))
}
