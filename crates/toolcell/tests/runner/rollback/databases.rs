//! Database files across a rollback.

use super::*;

#[tokio::test]
async fn an_sqlite_connection_stays_if_it_was_idle_or_its_files_are_unchanged() {
    let cases = [
        Case {
            before: "db = sqlite3.connect('s.db'); db.execute('create table t(x)'); db.execute('insert into t values (1)'); db.commit()",
            stopped: "db.execute('insert into t values (2)'); db.commit()",
            missing: &[],
            after: "db.execute('insert into t values (3)'); db.commit(); assert sqlite_rows() == 3",
        },
        Case {
            before: "db = sqlite3.connect('s.db')",
            stopped: "db.execute('create table t as select 1 x')",
            missing: &[],
            after: "db.execute('insert into t values (2)'); db.commit(); assert sqlite_rows() == 2",
        },
        // The stopped script leaves half a transaction in the file.
        Case {
            before: "db = sqlite3.connect('s.db'); db.execute('create table t(x)'); db.execute('insert into t values (1)'); db.commit()",
            stopped: "db.execute('pragma cache_size = 1'); db.executemany('insert into t values (?)', zip([bytes(999)] * 3000))",
            missing: &[],
            after: "db.execute('insert into t values (2)'); db.commit(); assert sqlite_rows() == 2",
        },
        Case {
            before: "db = sqlite3.connect('s.db'); db.execute('pragma journal_mode = wal'); db.execute('create table t as select 1 x')",
            stopped: "db.execute('insert into t values (2)'); db.commit()
db.execute('pragma cache_size = 1'); db.executemany('insert into t values (?)', zip([bytes(999)] * 3000))",
            missing: &[],
            after: "db.execute('insert into t values (3)'); db.commit(); assert sqlite_rows() == 3",
        },
        Case {
            before: "db = sqlite3.connect('s.db'); db.execute('create table t(x)'); db.execute('insert into t values (1)'); db.commit()
db.execute('insert into t values (2)')",
            stopped: "db.execute('insert into t values (9)')",
            missing: &[],
            after: "assert raises(lambda: elsewhere('import sqlite3; sqlite3.connect(\"s.db\", 0).execute(\"begin immediate\")'))
db.commit(); assert sqlite_rows() == 2",
        },
    ];
    play(settings(), &cases).await;
}

#[tokio::test]
async fn any_other_sqlite_connection_is_closed_and_a_new_one_works() {
    let cases = [
        Case {
            before: "db = sqlite3.connect('s.db'); db.execute('create table t(x)'); db.execute('insert into t values (1)'); db.commit()
db.execute('insert into t values (2)')",
            stopped: "db.execute('insert into t values (3)'); db.commit()",
            missing: &["s.db"],
            after: "assert raises(db.commit); add_sqlite_row(); assert sqlite_rows() == 4",
        },
        Case {
            before: "db = sqlite3.connect('s.db'); db.execute('create table t(x)'); db.execute('insert into t values (1)'); db.commit()
db.execute('insert into t values (2)')",
            stopped: "db.execute('pragma cache_size = 1'); db.executemany('insert into t values (?)', zip([bytes(999)] * 3000))",
            missing: &["s.db"],
            after: "assert raises(db.commit); add_sqlite_row(); assert sqlite_rows() == 2",
        },
        Case {
            before: "db = sqlite3.connect('s.db'); db.execute('create table t(x)'); db.execute('insert into t values (1)'); db.commit()
db.execute('insert into t values (2), (3)'); db.commit(); cursor = db.execute('select * from t')",
            stopped: "cursor.close(); db.execute('delete from t'); db.commit()",
            missing: &["s.db"],
            after: "assert raises(cursor.fetchall); add_sqlite_row(); assert sqlite_rows() == 1",
        },
        Case {
            before: "db = sqlite3.connect('s.db'); db.execute('pragma journal_mode = wal'); db.execute('create table t as select 1 x')
db.execute('insert into t values (2)')",
            stopped: "db.execute('insert into t values (3)'); db.commit()",
            missing: &["s.db"],
            after: "assert raises(db.commit); add_sqlite_row(); assert sqlite_rows() == 4",
        },
        // Reading the file drops the locks that show a transaction.
        Case {
            before: "db = sqlite3.connect('s.db'); db.execute('create table t(x)'); db.execute('insert into t values (1), (2), (3)'); db.commit()
db.execute('insert into t values (4)'); open('s.db', 'rb').close()",
            stopped: "db.execute('insert into t values (5)'); db.commit()",
            missing: &["s.db"],
            after: "assert raises(db.commit); add_sqlite_row(); assert sqlite_rows() == 6",
        },
        Case {
            before: "db = sqlite3.connect('s.db'); db.execute('create table t(x)'); db.execute('insert into t values (1), (2), (3)'); db.commit()
cursor = db.execute('select * from t'); open('s.db', 'rb').close()",
            stopped: "cursor.close(); db.execute('delete from t'); db.commit()",
            missing: &[],
            after: "assert raises(cursor.fetchall); add_sqlite_row(); assert sqlite_rows() == 1",
        },
        // It belongs to another thread.
        Case {
            before: "from concurrent.futures import ThreadPoolExecutor; do = ThreadPoolExecutor(1).submit; keep = do.__self__
db = do(sqlite3.connect, 's.db').result(); do(db.executescript, 'create table t(x); begin; insert into t values (1)').result()",
            stopped: "do(db.commit).result()",
            missing: &["s.db"],
            after: "assert raises(do(db.commit).result); add_sqlite_row(); assert sqlite_rows() == 2",
        },
        // Closing it deletes the log, to which the copy would go on committing.
        Case {
            before: "db = sqlite3.connect('s.db'); db.execute('pragma journal_mode = wal'); db.execute('create table t as select 1 x')",
            stopped: "db.close()",
            missing: &["s.db"],
            after: "assert raises(db.commit); add_sqlite_row(); assert sqlite_rows() == 2",
        },
        Case {
            before: "db = sqlite3.connect('s.db'); db.execute('create table t(x)'); db.execute('insert into t values (1)'); db.commit()",
            stopped: "os.remove('s.db')",
            missing: &["s.db"],
            after: "assert raises(lambda: db.execute('select * from t'))",
        },
    ];
    play(settings(), &cases).await;
}

#[tokio::test]
async fn a_duckdb_file_stays_if_unchanged_and_is_otherwise_closed_with_all_commits_kept() {
    let cases = [
        Case {
            before: "import duckdb; db = duckdb.connect('d.db'); db.sql('create table t as select 1 x')",
            stopped: "db.sql('from t').fetchall()",
            missing: &[],
            after: "db.sql('insert into t values (2)'); db.close(); assert duckdb_rows() == 2",
        },
        Case {
            before: "import duckdb; db = duckdb.connect('d.db'); db.sql('create table t as select 1 x')
db.begin(); db.sql('insert into t values (2)')",
            stopped: "db.sql('insert into t values (9)')",
            missing: &[],
            after: "db.commit(); db.close(); assert duckdb_rows() == 2",
        },
        Case {
            before: "import duckdb; db = duckdb.connect('d.db'); db.sql('create table t as select 1 x')",
            stopped: "db.sql('insert into t values (2)')",
            missing: &["d.db"],
            after: "assert raises(lambda: db.sql('insert into t values (9)'))
with duckdb.connect('d.db') as new: new.sql('insert into t values (3)')
assert duckdb_rows() == 3",
        },
        Case {
            before: "import duckdb; db = duckdb.connect('d.db'); db.sql('create table t as select 1 x')
db.begin(); db.sql('insert into t values (2)')",
            stopped: "db.commit()",
            missing: &["d.db"],
            after: "assert raises(lambda: db.sql('insert into t values (9)'))
with duckdb.connect('d.db') as new: new.sql('insert into t values (3)')
assert duckdb_rows() == 3",
        },
        // The log is not open when the copy is made.
        Case {
            before: "import duckdb; db = duckdb.connect('d.db'); db.sql('create table t as select 1 x'); db.sql('checkpoint')",
            stopped: "db.sql('insert into t values (2)')",
            missing: &["d.db"],
            after: "assert raises(lambda: db.sql('insert into t values (9)'))
with duckdb.connect('d.db') as new: new.sql('insert into t values (3)')
assert duckdb_rows() == 3",
        },
        Case {
            before: "import duckdb; db = duckdb.connect('d.db'); db.sql('create table t as select 1 x')",
            stopped: "db.sql('insert into t select * from range(500000)'); db.close()",
            missing: &["d.db"],
            after: "assert raises(lambda: db.sql('insert into t values (9)'))
with duckdb.connect('d.db') as new: new.sql('insert into t values (3)')
assert duckdb_rows() == 500002",
        },
        // Only a dictionary of plain values holds the connection.
        Case {
            before: "import duckdb; held = {'db': duckdb.connect('d.db')}; held['db'].sql('create table t as select 1 x; checkpoint')",
            stopped: "held['db'].sql('insert into t values (2)')",
            missing: &["d.db"],
            after: "db = held['db']
assert raises(lambda: db.sql('insert into t values (9)'))
with duckdb.connect('d.db') as new: new.sql('insert into t values (3)')
assert duckdb_rows() == 3",
        },
        // An attached file costs only itself.
        Case {
            before: "import duckdb as db, duckdb; db.sql(\"create table kept as select 7; attach 'd.db'; create table d.t as select 1 x\")",
            stopped: "db.sql('insert into d.t values (2)')",
            missing: &["d.db"],
            after: "assert raises(lambda: db.sql('insert into d.t values (9)')) and db.sql('from kept').fetchall() == [(7,)]
db.sql(\"attach 'd.db'; insert into d.t values (3); detach d\"); assert duckdb_rows() == 3",
        },
    ];
    play(settings(), &cases).await;
}

#[tokio::test]
async fn a_library_that_caches_a_file_never_gives_stale_values() {
    let cases = [
        Case {
            before: "import h5py; data = h5py.File('a.h5', 'w').create_dataset('a', data=[1, 2]); data.flush()",
            stopped: "data[:] = 7; data.file.close()",
            missing: &["a.h5"],
            after: "assert raises(lambda: data[0]) and list(h5py.File('a.h5')['a']) == [7, 7]",
        },
        Case {
            before: "import dbm.dumb, shelve; shelf = shelve.Shelf(dbm.dumb.open('s')); shelf.update(a=1, b=1); shelf['a'] = 'longer'",
            stopped: "shelf.update(b='longer', c=3); shelf.close()",
            missing: &[],
            after: "shelf['d'] = 4; shelf.close()
assert dict(shelve.Shelf(dbm.dumb.open('s'))) == dict(a='longer', b='longer', c=3, d=4)",
        },
    ];
    play(settings(), &cases).await;
}

#[tokio::test]
async fn an_idle_sqlite_connection_stays_through_many_rollbacks() {
    let session = Session::new();
    session
        .ok(&format!("{PRELUDE}\ndb = sqlite3.connect('s.db'); db.execute('create table t(x)')"))
        .await;
    for _ in 0..3 {
        let result =
            session.abort_after("db.execute('insert into t values (1)'); db.commit()").await;
        assert_eq!((result.state, result.missing), (RolledBack, vec![]));
    }
    assert_eq!(session.number("sqlite_rows()").await, 3);
}
