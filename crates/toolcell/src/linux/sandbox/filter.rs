//! Compiles the policy's rules on system calls to seccomp filters.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use libc::{c_int, c_long};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition,
    SeccompFilter, SeccompRule,
};
use toolcell_protocol::Filters;

/// The verdict for the listed system calls when the test holds. When the test fails, a `Refuse` or
/// `Broker` rule allows the call, and an `Allow` rule does not.
pub struct Rule(pub Verdict, pub Test, pub &'static [c_long]);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Allow,
    /// The call fails with this errno.
    Refuse(c_int),
    /// The call waits for the broker in the host to decide.
    Broker,
}

/// A test of a system call's argument, which is given by its index. Only the low 32 bits are
/// compared, because the kernel reads no more of an `int`.
#[derive(Clone, Copy)]
pub enum Test {
    Always,
    Equal(u8, c_int),
    Unequal(u8, c_int),
    /// Holds the argument's index, a mask, and the value that the masked argument must equal.
    Bits(u8, c_int, c_int),
    AnyOf(&'static [Test]),
    Both(&'static Test, &'static Test),
}

impl Test {
    /// Expands the test to a list of alternatives, each a list of conditions that must all hold. An
    /// empty list of alternatives matches every call.
    fn alternatives(self) -> Result<Vec<Vec<SeccompCondition>>, BackendError> {
        let word = |value: c_int| u64::from(value as u32);
        let single = |argument, operator, value| {
            Ok(vec![vec![SeccompCondition::new(
                argument,
                SeccompCmpArgLen::Dword,
                operator,
                word(value),
            )?]])
        };
        match self {
            Self::Always => Ok(vec![]),
            Self::Equal(argument, value) => single(argument, SeccompCmpOp::Eq, value),
            Self::Unequal(argument, value) => single(argument, SeccompCmpOp::Ne, value),
            Self::Bits(argument, mask, value) => {
                single(argument, SeccompCmpOp::MaskedEq(word(mask)), value)
            }
            Self::AnyOf(tests) => Ok(tests
                .iter()
                .map(|test| test.alternatives())
                .collect::<Result<Vec<_>, _>>()?
                .concat()),
            Self::Both(first, second) => {
                let (first, second) = (first.alternatives()?, second.alternatives()?);
                Ok(first
                    .iter()
                    .flat_map(|a| second.iter().map(move |b| [&a[..], b].concat()))
                    .collect())
            }
        }
    }
}

/// Compiles one filter for each verdict. The kernel runs them all and takes the strictest answer.
pub fn compile<'a>(rules: impl Iterator<Item = &'a Rule>) -> Result<Filters, BackendError> {
    let mut filters: BTreeMap<Verdict, BTreeMap<c_long, Vec<SeccompRule>>> = BTreeMap::new();
    for &Rule(verdict, test, calls) in rules {
        let tests = test
            .alternatives()?
            .into_iter()
            .map(SeccompRule::new)
            .collect::<Result<Vec<_>, _>>()?;
        for &call in calls {
            // An empty list matches every call, so no conditional rule may be added to one.
            match filters.entry(verdict).or_default().entry(call) {
                Entry::Vacant(entry) => drop(entry.insert(tests.clone())),
                Entry::Occupied(mut entry) if tests.is_empty() => entry.get_mut().clear(),
                Entry::Occupied(entry) if entry.get().is_empty() => {}
                Entry::Occupied(mut entry) => entry.get_mut().extend(tests.iter().cloned()),
            }
        }
    }
    // A call that some rule refuses or brokers must pass the allowlist, for the times when it does not.
    for call in Vec::from_iter(filters.values().flat_map(BTreeMap::keys).copied()) {
        filters.entry(Verdict::Allow).or_default().entry(call).or_default();
    }
    // seccompiler has no action that notifies a listener, so `Trace` is compiled as a placeholder
    // and then replaced with `SECCOMP_RET_USER_NOTIF`.
    let stand_in = || SeccompAction::Trace(0);
    let compile = |(verdict, calls)| {
        let (otherwise, on_match) = match verdict {
            Verdict::Allow => (SeccompAction::Errno(libc::ENOSYS as u32), SeccompAction::Allow),
            Verdict::Refuse(errno) => (SeccompAction::Allow, SeccompAction::Errno(errno as u32)),
            Verdict::Broker => (SeccompAction::Allow, stand_in()),
        };
        let architecture = std::env::consts::ARCH.try_into()?;
        let mut program =
            BpfProgram::try_from(SeccompFilter::new(calls, otherwise, on_match, architecture)?)?;
        for step in &mut program {
            if u32::from(step.code) == libc::BPF_RET && step.k == u32::from(stand_in()) {
                step.k = libc::SECCOMP_RET_USER_NOTIF;
            }
        }
        Ok(program.iter().map(|step| (step.code, step.jt, step.jf, step.k)).collect())
    };
    let brokered =
        compile((Verdict::Broker, filters.remove(&Verdict::Broker).unwrap_or_default()))?;
    let inherited = filters.into_iter().rev().map(compile).collect::<Result<_, _>>()?;
    Ok(Filters { inherited, brokered })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_conditional_rule_does_not_weaken_an_unconditional_one() {
        let rule = |test| Rule(Verdict::Refuse(libc::EPERM), test, &[libc::SYS_ioctl]);
        let compiled = |rules: &[Rule]| compile(rules.iter()).unwrap().inherited;
        let always = compiled(&[rule(Test::Always)]);
        assert_ne!(compiled(&[rule(Test::Equal(1, 1))]), always);
        assert_eq!(compiled(&[rule(Test::Always), rule(Test::Equal(1, 1))]), always);
        assert_eq!(compiled(&[rule(Test::Equal(1, 1)), rule(Test::Always)]), always);
    }
}
