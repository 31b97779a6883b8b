"""A pymongo application. It is given a URI that names its database, and checks its own results."""

import datetime
import re
import sys
import uuid

import gridfs
import pymongo
from bson import Decimal128, Int64
from pymongo import DeleteOne, InsertOne, ReplaceOne, UpdateMany

client = pymongo.MongoClient(sys.argv[1], uuidRepresentation="standard")
db = client.get_default_database()

db.users.create_index("email", unique=True)
db.users.insert_many({"_id": n, "email": f"u{n}@example.com", "credit": Int64(100)} for n in range(500))
db.users.bulk_write(
    [
        UpdateMany({"_id": {"$lt": 50}}, {"$set": {"2": "a", "1": 1.0}}),
        ReplaceOne({"_id": 60}, {"email": "new", "seen": datetime.datetime(2020, 1, 1), "pattern": re.compile("a")}),
        DeleteOne({"_id": 61}),
        InsertOne({"_id": uuid.UUID(int=1), "email": "uuid", "price": Decimal128("1.10")}),
    ]
)
try:
    db.users.insert_one({"email": "new"})
    sys.exit("The unique index let a duplicate in.")
except pymongo.errors.DuplicateKeyError as error:
    assert f"{db.name}.users" in str(error), error


def transfer(session):
    db.users.update_one({"_id": 1}, {"$inc": {"credit": -10}}, session=session)
    db.ledger.insert_one({"_id": db.ledger.count_documents({}, session=session)}, session=session)


with db.watch([{"$match": {"ns.coll": "ledger"}}]) as stream, client.start_session() as session:
    for _ in range(3):
        session.with_transaction(transfer)
    assert stream.next()["ns"]["db"] == db.name

assert db.users.find_one({"_id": 1})["credit"] == 70
assert len(list(db.users.find(batch_size=7))) == 500
db.users.with_options(write_concern=pymongo.WriteConcern(w=0)).delete_one({"_id": 2})
db.users.aggregate([{"$group": {"_id": "$credit", "n": {"$sum": 1}}}, {"$out": "totals"}])
files = gridfs.GridFS(db)
assert files.get(files.put(b"x" * 1_000_000)).read() == b"x" * 1_000_000
assert db.name in client.list_database_names()
