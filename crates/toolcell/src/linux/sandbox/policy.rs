//! The whole sandbox policy, as data. Whatever no rule here allows is refused.

use libc::*;

use super::filter::Test::{Always, AnyOf, Bits, Both, Equal, Unequal};
use super::filter::Verdict::{Allow, Broker, Refuse};
use super::filter::{Rule, Test};

/// Groups of paths, each with the reason for granting it. Paths that do not exist are skipped.
pub type Paths = &'static [(&'static [&'static str], &'static str)];

/// What every script may read. `/usr` is not granted whole, because applications and their secrets
/// live in `/usr/src` and `/usr/local/etc`. Nor is `/proc`, because it shows every process's
/// command line.
pub const READ: Paths = &[
    (
        &[
            "/bin",
            "/sbin",
            "/usr/bin",
            "/usr/sbin",
            "/usr/libexec",
            "/usr/local/bin",
            "/usr/local/sbin",
            "/usr/local/libexec",
        ],
        "the system's programs",
    ),
    (
        &[
            "/lib",
            "/lib64",
            "/usr/lib",
            "/usr/lib64",
            "/usr/local/lib",
            "/usr/local/lib64",
            "/usr/include",
            "/usr/local/include",
            "/etc/ld.so.cache",
        ],
        "the system's libraries",
    ),
    (
        &[
            "/usr/share",
            "/usr/local/share",
            "/etc/fonts",
            "/var/cache/fontconfig",
            "/etc/localtime",
            "/etc/timezone",
            "/etc/mime.types",
            "/etc/os-release",
            "/etc/debian_version",
            "/etc/lsb-release",
            "/etc/redhat-release",
            "/etc/matplotlibrc",
        ],
        "public data: time zones, locales, fonts, file types and the system's name",
    ),
    (
        &[
            "/etc/ssl/certs",
            "/etc/ssl/cert.pem",
            "/etc/ssl/openssl.cnf",
            "/etc/pki/ca-trust",
            "/etc/pki/tls/openssl.cnf",
            "/etc/crypto-policies",
        ],
        "public certificates, and the settings that OpenSSL loads",
    ),
    (
        &[
            "/proc/cpuinfo",
            "/proc/meminfo",
            "/proc/stat",
            "/sys/devices/system/cpu",
            "/sys/fs/cgroup/cpu.max",
            "/sys/fs/cgroup/memory.max",
            "/sys/fs/cgroup/cpu/cpu.cfs_quota_us",
            "/sys/fs/cgroup/cpu/cpu.cfs_period_us",
            "/sys/fs/cgroup/memory/memory.limit_in_bytes",
        ],
        "libraries size their thread pools and caches by these",
    ),
    (&["/dev/zero", "/dev/random", "/dev/urandom"], "devices that hold nobody's data"),
];

pub const WRITE: Paths = &[(&["/dev/null"], "programs discard output there")];

pub const READ_WITH_NETWORK: Paths = &[(
    &[
        "/etc/resolv.conf",
        "/etc/hosts",
        "/etc/host.conf",
        "/etc/nsswitch.conf",
        "/etc/gai.conf",
        "/etc/services",
        "/etc/protocols",
    ],
    "name lookup, where the network is allowed",
)];

/// What scripts may read within a Python prefix. The whole prefix is not granted, because it can be
/// `/usr`, `~/.local` or a project's own folder.
pub const READ_IN_PYTHON_PREFIX: &[&str] =
    &["bin", "lib", "lib64", "include", "pyvenv.cfg", "share/zoneinfo", "ssl/cacert.pem"];

/// The host's environment variables that scripts inherit.
pub const SCRIPT_VARIABLES: &[&str] =
    &["PATH", "LANG", "LANGUAGE", "LC_ALL", "LC_CTYPE", "TZ", "USER", "LOGNAME", "LD_LIBRARY_PATH"];

/// Further variables that only the template's launch inherits. A shim or an unusual installation
/// needs them in order to start.
pub const LAUNCH_VARIABLES: &[&str] = &[
    "HOME",
    "PYTHONHOME",
    "PYTHONUSERBASE",
    "PYENV_ROOT",
    "PYENV_VERSION",
    "ASDF_DIR",
    "ASDF_DATA_DIR",
    "ASDF_PYTHON_VERSION",
    "MISE_DATA_DIR",
];

const F_SETOWN_EX: c_int = 15;
const IOPRIO_WHO_PROCESS: c_int = 1;
const NEW_NAMESPACES: [Test; 7] = [
    flag(0, CLONE_NEWUSER),
    flag(0, CLONE_NEWNS),
    flag(0, CLONE_NEWNET),
    flag(0, CLONE_NEWPID),
    flag(0, CLONE_NEWIPC),
    flag(0, CLONE_NEWUTS),
    flag(0, CLONE_NEWCGROUP),
];

const fn flag(argument: u8, flag: c_int) -> Test {
    Bits(argument, flag, flag)
}

/// Matches the `open` calls that must be refused, given the indexes of the flags and mode
/// arguments.
macro_rules! unsafe_open {
    ($flags:literal, $mode:literal) => {
        AnyOf(&[
            Bits($flags, O_ACCMODE | O_TRUNC, O_RDONLY | O_TRUNC),
            Bits($flags, O_ACCMODE, O_ACCMODE),
            Both(&Bits($flags, O_CREAT, O_CREAT), &set_id!($mode)),
            Both(&Bits($flags, O_TMPFILE, O_TMPFILE), &set_id!($mode)),
        ])
    };
}

macro_rules! set_id {
    ($mode:literal) => {
        AnyOf(&[
            Bits($mode, S_ISUID as c_int, S_ISUID as c_int),
            Bits($mode, S_ISGID as c_int, S_ISGID as c_int),
        ])
    };
}

/// The rules for system calls. `Refuse` outranks `Broker`, and both outrank `Allow`. A call that no
/// rule names fails with ENOSYS, so that programs fall back as they do on an older kernel. Among
/// those are ptrace, io_uring, System V IPC, keyrings, inotify, mounts, `memfd_create` (its memory
/// would escape the memory limit's sampling), and `clone3` and `openat2` (their flags are behind a
/// pointer, which a filter cannot follow).
#[rustfmt::skip]
pub const CALLS: &[Rule] = &[
    // These calls act on descriptors that are open already.
    Rule(Allow, Always, &[
        SYS_read, SYS_write, SYS_readv, SYS_writev, SYS_pread64, SYS_pwrite64, SYS_preadv,
        SYS_pwritev, SYS_preadv2, SYS_pwritev2, SYS_lseek, SYS_close, SYS_close_range, SYS_dup,
        SYS_dup3, SYS_fcntl, SYS_flock, SYS_fstat, SYS_fstatfs, SYS_fsync, SYS_fdatasync,
        SYS_ftruncate, SYS_fadvise64, SYS_readahead, SYS_getdents64, SYS_sendfile, SYS_splice,
        SYS_tee, SYS_copy_file_range, SYS_fchdir,
    ]),
    // Landlock checks the paths of these calls.
    Rule(Allow, Always, &[
        SYS_openat, SYS_mkdirat, SYS_mknodat, SYS_unlinkat, SYS_renameat2, RENAMEAT, SYS_linkat,
        SYS_symlinkat, SYS_execve, SYS_execveat,
    ]),
    // These calls reveal a file's metadata, but nothing of its contents.
    Rule(Allow, Always, &[
        SYS_newfstatat, SYS_statx, SYS_statfs, SYS_faccessat, SYS_faccessat2, SYS_readlinkat,
        SYS_chdir, SYS_getcwd,
    ]),
    // These calls manage the process's own memory.
    Rule(Allow, Always, &[
        SYS_brk, SYS_mmap, SYS_munmap, SYS_mremap, SYS_mprotect, SYS_madvise, SYS_msync,
        SYS_mincore, SYS_mlock, SYS_munlock, SYS_mbind, SYS_get_mempolicy, SYS_set_mempolicy,
        SYS_membarrier,
    ]),
    // These calls manage the process's own threads, children and signal handling.
    Rule(Allow, Always, &[
        SYS_clone, SYS_exit, SYS_exit_group, SYS_wait4, SYS_waitid, SYS_pidfd_open, SYS_futex,
        SYS_set_tid_address, SYS_set_robust_list, SYS_rseq, SYS_sched_yield, SYS_setsid,
        SYS_setpgid, SYS_prctl, SYS_umask, SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn,
        SYS_rt_sigpending, SYS_rt_sigsuspend, SYS_rt_sigtimedwait, SYS_sigaltstack, SYS_signalfd4,
        SYS_restart_syscall,
    ]),
    // A thread may read its own list of robust mutexes, which a rollback copy registers again.
    Rule(Allow, Equal(0, 0), &[SYS_get_robust_list]),
    // These calls wait for events, read clocks and set timers.
    Rule(Allow, Always, &[
        SYS_ppoll, SYS_pselect6, SYS_epoll_create1, SYS_epoll_ctl, SYS_epoll_pwait,
        SYS_epoll_pwait2, SYS_eventfd2, SYS_pipe2, SYS_nanosleep, SYS_clock_nanosleep,
        SYS_clock_gettime, SYS_clock_getres, SYS_gettimeofday, SYS_getitimer, SYS_setitimer,
        SYS_timer_create, SYS_timer_settime, SYS_timer_gettime, SYS_timer_getoverrun,
        SYS_timer_delete, SYS_timerfd_create, SYS_timerfd_settime, SYS_timerfd_gettime,
    ]),
    // These calls only read harmless facts, such as ids and scheduling settings.
    Rule(Allow, Always, &[
        SYS_getpid, SYS_getppid, SYS_gettid, SYS_getpgid, SYS_getsid, SYS_getuid, SYS_geteuid,
        SYS_getgid, SYS_getegid, SYS_getresuid, SYS_getresgid, SYS_getgroups, SYS_capget,
        SYS_uname, SYS_sysinfo, SYS_times, SYS_getrusage, SYS_getrandom, SYS_getcpu,
        SYS_getpriority, SYS_ioprio_get, SYS_sched_getaffinity, SYS_sched_getparam,
        SYS_sched_getscheduler, SYS_sched_get_priority_max, SYS_sched_get_priority_min,
    ]),
    // A process without capabilities can only give up privileges with these calls.
    Rule(Allow, Always, &[
        SYS_setuid, SYS_setgid, SYS_setreuid, SYS_setregid, SYS_setresuid, SYS_setresgid,
        SYS_setgroups, SYS_capset, SYS_landlock_create_ruleset, SYS_landlock_add_rule,
        SYS_landlock_restrict_self,
    ]),
    // These calls work only on the sockets that the rules below let a script make.
    Rule(Allow, Always, &[
        SYS_socketpair, SYS_sendto, SYS_recvfrom, SYS_sendmsg, SYS_recvmsg, SYS_sendmmsg,
        SYS_recvmmsg, SYS_shutdown, SYS_getsockname, SYS_getpeername, SYS_getsockopt,
        SYS_setsockopt, SYS_listen, SYS_accept, SYS_accept4,
    ]),
    // Only these ioctl requests are allowed, because others could change a file's attributes
    // through a read-only descriptor.
    Rule(Allow, AnyOf(&[
        Equal(1, TCGETS as c_int), Equal(1, TCGETS2 as c_int), Equal(1, TIOCGWINSZ as c_int),
        Equal(1, TIOCGPGRP as c_int), Equal(1, FIONREAD as c_int), Equal(1, FIONBIO as c_int),
        Equal(1, FIOCLEX as c_int), Equal(1, FIONCLEX as c_int), Equal(1, FICLONE as c_int),
    ]), &[SYS_ioctl]),

    // Landlock ABI 2 does not check truncation, nor an open that neither reads nor writes. And a
    // setuid file would lend the host's identity to whoever ran it.
    Rule(Refuse(EACCES), unsafe_open!(2, 3), &[SYS_openat]),
    Rule(Refuse(EACCES), set_id!(2), &[SYS_mknodat]),
    // Only connection-oriented Unix pairs are allowed, because a datagram socket can send to any
    // named socket on the machine.
    Rule(Refuse(EACCES), AnyOf(&[
        Unequal(0, AF_UNIX), Bits(1, 0xf, SOCK_DGRAM), Bits(1, 0xf, SOCK_RAW),
    ]), &[SYS_socketpair]),
    // A descriptor's owner, which can be any process, is sent signals. A lease blocks other
    // processes that open the file.
    Rule(Refuse(EACCES), AnyOf(&[Equal(1, F_SETOWN), Equal(1, F_SETOWN_EX), Equal(1, F_SETLEASE)]), &[SYS_fcntl]),
    // A user namespace would hand back every capability.
    Rule(Refuse(EACCES), AnyOf(&NEW_NAMESPACES), &[SYS_clone]),
    // Only a single process may be the target. The other kinds are whole process groups and users.
    Rule(Refuse(EACCES), Unequal(0, PRIO_PROCESS as c_int), &[SYS_setpriority]),
    Rule(Refuse(EACCES), Unequal(0, IOPRIO_WHO_PROCESS), &[SYS_ioprio_set]),
    // Landlock does not check extended attributes. Programs that copy files accept this error.
    Rule(Refuse(EOPNOTSUPP), Always, &[
        SYS_getxattr, SYS_lgetxattr, SYS_fgetxattr, SYS_listxattr, SYS_llistxattr, SYS_flistxattr,
        SYS_setxattr, SYS_lsetxattr, SYS_fsetxattr, SYS_removexattr, SYS_lremovexattr,
        SYS_fremovexattr,
    ]),
    // Python 3.14's `Path.copy` falls back on plain copying only after this error.
    Rule(Refuse(EOPNOTSUPP), Equal(1, FICLONE as c_int), &[SYS_ioctl]),
    // Preallocating space could fill a disk at once, past the file size limit. After this error,
    // `posix_fallocate` in libc falls back on writing.
    Rule(Refuse(EOPNOTSUPP), Always, &[SYS_fallocate]),
    // Memory that is marked with this advice would be missing from a rollback copy, which is a
    // fork.
    Rule(Refuse(EINVAL), AnyOf(&[Equal(2, MADV_DONTFORK), Equal(2, MADV_WIPEONFORK)]), &[SYS_madvise]),

    // Landlock does not check these calls. The broker makes the change itself if the script may
    // write the file.
    Rule(Broker, Always, &[SYS_fchmod, SYS_fchmodat, SYS_fchown, SYS_fchownat, SYS_utimensat, SYS_truncate]),
    // The broker lets these calls target only the runner's own processes.
    Rule(Broker, Always, &[SYS_kill, SYS_tkill, SYS_tgkill, SYS_rt_sigqueueinfo, SYS_rt_tgsigqueueinfo]),
    Rule(Broker, Unequal(0, 0), &[SYS_prlimit64, SYS_sched_setaffinity, SYS_sched_setparam, SYS_sched_setscheduler]),
    Rule(Broker, Unequal(1, 0), &[SYS_setpriority, SYS_ioprio_set]),
    // The broker refuses a new seccomp listener, with which a script could answer calls in the
    // broker's place.
    Rule(Broker, flag(1, SECCOMP_FILTER_FLAG_NEW_LISTENER as c_int), &[SYS_seccomp]),
];

#[rustfmt::skip]
pub const CALLS_WITHOUT_NETWORK: &[Rule] = &[
    // No address family is allowed, because even a Unix socket would reach the machine's daemons.
    Rule(Refuse(EACCES), Always, &[SYS_socket, SYS_connect, SYS_bind]),
];

#[rustfmt::skip]
pub const CALLS_WITH_NETWORK: &[Rule] = &[
    Rule(Allow, Always, &[SYS_connect, SYS_bind]),
    // Only IPv4 and IPv6 are allowed. A Unix socket would reach the machine's daemons.
    Rule(Refuse(EACCES), Both(&Unequal(0, AF_INET), &Unequal(0, AF_INET6)), &[SYS_socket]),
];

/// The rules for the legacy forms of the calls above, such as `open` for `openat`. Of the supported
/// architectures, only x86-64 has them.
#[cfg(target_arch = "x86_64")]
#[rustfmt::skip]
pub const OLD_CALLS: &[Rule] = &[
    Rule(Allow, Always, &[
        SYS_open, SYS_stat, SYS_lstat, SYS_access, SYS_readlink, SYS_mkdir, SYS_rmdir, SYS_unlink,
        SYS_rename, SYS_link, SYS_symlink, SYS_getdents, SYS_dup2, SYS_pipe, SYS_poll, SYS_select,
        SYS_epoll_create, SYS_epoll_wait, SYS_eventfd, SYS_fork, SYS_vfork, SYS_pause, SYS_alarm,
        SYS_time, SYS_getpgrp, SYS_getrlimit, SYS_setrlimit, SYS_arch_prctl,
    ]),
    Rule(Refuse(EACCES), unsafe_open!(1, 2), &[SYS_open]),
    Rule(Refuse(EACCES), set_id!(1), &[SYS_creat, SYS_mknod]),
    Rule(Broker, Always, &[SYS_chmod, SYS_chown, SYS_lchown]),
];
#[cfg(not(target_arch = "x86_64"))]
pub const OLD_CALLS: &[Rule] = &[];

/// The number of `renameat`. The libc crate has no constant for it on aarch64.
const RENAMEAT: c_long = if cfg!(target_arch = "x86_64") { 264 } else { 38 };
