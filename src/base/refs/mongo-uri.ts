/** How a MongoDB URI begins. Text that lacks it must not be quoted, since a password in it would not be redacted. */
export const MONGO_URI = /^\s*mongodb(?:\+srv)?:\/\//;
